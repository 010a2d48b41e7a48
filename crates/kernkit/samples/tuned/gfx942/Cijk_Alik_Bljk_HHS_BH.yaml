# A later tuning run for logic/gfx942: one size is new, one is faster and one is slower.
- {MinimumRequiredVersion: 4.33.0}
- aquavanjaram
- gfx942
- [Device 74a0]
- {Batched: true, ComputeDataType: 0, DataType: 4, DestDataType: 4, HighPrecisionAccumulate: true,
  OperationType: GEMM, TransposeA: true, TransposeB: false, UseBeta: true}
- - DepthU: 32
    KernelLanguage: Assembly
    MatrixInstruction: [32, 32, 8, 1]
    SolutionIndex: 0
    ThreadTile: [2, 32]
    WorkGroup: [64, 4, 1]
    GlobalReadVectorWidth: 4
  - DepthU: 32
    KernelLanguage: Assembly
    MatrixInstruction: [32, 32, 8, 1]
    SolutionIndex: 1
    ThreadTile: [4, 64]
    WorkGroup: [64, 4, 1]
    AssertSummationElementMultiple: 8
    GlobalReadVectorWidth: 8
- [2, 3, 0, 1]
- - - [512, 512, 1, 512]
    - [0, 70000.0]
  - - [4096, 4096, 1, 4096]
    - [0, 400000.0]
  - - [128256, 2048, 1, 4096]
    - [1, 570000.0]
- null
- null
- DeviceEfficiency
