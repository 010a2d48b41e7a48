MinimumRequiredVersion: 4.33.0
ArchitectureName: gfx90a
PerfMetric: ExperimentalDTree
ProblemType: {Batched: true, DataType: 1, TransposeA: false, TransposeB: true}
Solutions:
- {DepthU: 8, FractionalLoad: 1, GlobalReadVectorWidth: 2, KernelLanguage: Assembly, ProblemType: derive}
- {AssertSizeLessThan: {1: 33}, DepthU: 4, ProblemType: derive, ThreadTile: [2, 2]}
- {DepthU: 16, KernelLanguage: Assembly, MatrixInstruction: [16, 16, 4, 1, 1, 2, 2, 2, 2], StreamK: 3}
LibraryType: DecisionTree
Library:
- fallback: 0
  features:
  - {index: 0, type: FreeSizeA}
  - {type: Tile1Granularity, value: 0.03125}
  - type: WavesPerSIMD
    value: {cus: 0.01, mt0: 0.015625, mt1: 0.015625, ws: 1.0}
  region:
  - index: 3
    type: SizeInRange
    value: {max: 1024, min: 1}
  trees:
  - solution: 1
    tree:
    - {featureIdx: 0, nextIdxGT: -1, nextIdxLTE: 1, threshold: 100.5}
    - {featureIdx: 1, nextIdxGT: -2, nextIdxLTE: -1, threshold: 0.5}
  - solution: 2
    tree:
    - {featureIdx: 2, nextIdxGT: -2, nextIdxLTE: -1, threshold: 2.0}
