# A source kernel for any device and size. The speeds in these samples are made up.
- {MinimumRequiredVersion: 4.33.0}
- hip
- fallback
- [Device 0000]
- {Batched: true, ComputeDataType: 0, DataType: 4, DestDataType: 4, HighPrecisionAccumulate: true,
  OperationType: GEMM, TransposeA: true, TransposeB: false, UseBeta: true}
- - DepthU: 8
    KernelLanguage: Source
    SolutionIndex: 0
    ThreadTile: [4, 4]
    WorkGroup: [16, 16, 1]
- [2, 3, 0, 1]
- - - [128, 128, 1, 128]
    - [0, 90.0]
- null
