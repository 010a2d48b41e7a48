//! A GEMM compiler: problems in, checked kernels out.
