//! `kernkit._native`: what the Python package asks of Rust. The manual is `docs/python.md`.

mod attention;
mod cache;
mod compute;
mod error;
mod framework;
mod gemm;
mod gradient;
mod layer;
mod prepack;
mod process;
mod request;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        attention::attention,
        framework::Framework,
        gemm::{gemm, product_operands, results, warm},
        gradient::gradient,
        layer::layer,
        prepack::prepack,
        process::{after_fork_in_child, after_fork_in_parent, before_fork},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
