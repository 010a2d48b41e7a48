- {MinimumRequiredVersion: 4.33.0}
- aquavanjaram
- {Architecture: gfx942, CUCount: 80}
- [Device 0049, Device
    0050]
- &type
  Activation: true
  ActivationType: hipblaslt_all
  Batched: true
  BiasDataTypeList: [4, 0]
  ComputeDataType: 0
  DataType: 4
  DestDataType: 4
  HighPrecisionAccumulate: true
  SupportUserArgs: true
  TransposeA: true
  TransposeB: false
  UseBias: 1
  UseScaleAB: ''
- - &wide
    DepthU: 64
    MatrixInstruction: [16, 16, 16, 1, 1, 4, 2, 2, 2]
    ProblemType: *type
    SolutionIndex: 0
  - <<: *wide
    GlobalSplitU: 4
    GlobalSplitUAlgorithm: MultipleBufferSingleKernel
    MatrixInstruction: [16, 16, 16, 1, 1, 1, 1, 4, 1]
    SolutionIndex: 1
- [2, 3, 0, 1]
- - - [256, 16, 1, 8192]
    - [1, 0.0]
  - - [256, 16, 1, 256]
    - [0, 0.0]
  - - [4096, 4096, 1, 4096]
    - [0, 0.0]
- null
- null
- DeviceEfficiency
- GridBased
