//! A footprint is what the kernel's declarations take.

use ktile::{Axis, Footprint, Kernel, Lifetime, PipelineShape, StoreMethod, Target, Workgroup};

#[test]
fn a_footprint_is_the_size_of_the_built_kernel() {
    let (target, tile, axes) = (Target::SM_90A, [128, 64], [Axis::Rows, Axis::Columns]);
    for method in [StoreMethod::Direct, StoreMethod::Shifted, StoreMethod::Tma(3)] {
        let workgroup = Workgroup { cluster: 3, ..Workgroup::specialized(&target, 2) };
        let k = Kernel::with_workgroup("parts", target, workgroup);
        k.allocate("early", 2048, 1024, Lifetime::MainLoop);
        k.allocate("late", 3072, 16, Lifetime::Epilogue);
        k.byte_pipeline(
            "stages",
            PipelineShape { stages: 5, stage_bytes: 4096, readers: 8, writers: 1 },
        );
        k.ping_pong();
        k.staging_for(method, 128, Lifetime::Kernel);
        k.shared_vectors(tile, &axes, 4, Lifetime::Kernel);
        k.split_k(64, Lifetime::Epilogue);
        let footprint = Footprint::new(&target, workgroup)
            .allocate(2048, Lifetime::MainLoop)
            .allocate(3072, Lifetime::Epilogue)
            .pipeline(5, 4096)
            .ping_pong()
            .staging(method, 128, Lifetime::Kernel)
            .shared_vectors(tile, axes, 4, Lifetime::Kernel)
            .split_k(64, Lifetime::Epilogue);
        assert_eq!(footprint.bytes(), k.into_graph().unwrap().signature.shared_bytes());
    }
}
