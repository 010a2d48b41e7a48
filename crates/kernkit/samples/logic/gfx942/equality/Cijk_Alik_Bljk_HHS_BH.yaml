- {MinimumRequiredVersion: 4.33.0}
- aquavanjaram
- gfx942
- [Device 74a0]
- {Batched: true, ComputeDataType: 0, DataType: 4, DestDataType: 4, HighPrecisionAccumulate: true,
  OperationType: GEMM, TransposeA: true, TransposeB: false, UseBeta: true}
- - DepthU: 64
    KernelLanguage: Assembly
    MatrixInstruction: [32, 32, 8, 1]
    SolutionIndex: 0
    ThreadTile: [2, 64]
    WorkGroup: [64, 4, 1]
    AssertBetaValue: 1
    GlobalReadVectorWidth: 8
- [2, 3, 0, 1]
- - - [6144, 2048, 1, 4096]
    - [0, 560000.0]
- null
- null
- DeviceEfficiency
- null
- Equality
