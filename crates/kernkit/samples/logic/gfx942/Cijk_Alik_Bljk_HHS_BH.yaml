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
    ThreadTile: [4, 64]
    WorkGroup: [64, 4, 1]
    AssertSummationElementMultiple: 8
    GlobalReadVectorWidth: 8
  - DepthU: 32
    KernelLanguage: Assembly
    MatrixInstruction: [32, 32, 8, 1]
    SolutionIndex: 1
    ThreadTile: [1, 32]
    WorkGroup: [64, 4, 1]
    GlobalReadVectorWidth: 2
  - DepthU: 64
    KernelLanguage: Assembly
    MatrixInstruction: [32, 32, 8, 1]
    SolutionIndex: 2
    ThreadTile: [1, 32]
    WorkGroup: [32, 8, 1]
    GlobalReadVectorWidth: 4
    GlobalSplitU: 8
    GlobalSplitUAlgorithm: MultipleBuffer
- [2, 3, 0, 1]
- - - [4096, 4096, 1, 4096]
    - [0, 520000.0]
  - - [14336, 2048, 1, 4096]
    - [0, 545000.0]
  - - [512, 512, 1, 512]
    - [1, 61000.0]
  - - [4096, 16, 1, 14336]
    - [2, 48000.0]
- null
- null
- DeviceEfficiency
