format: jb-book
root: intro
parts:
  - caption: Jobs
    chapters:
      - file: jobs/spine
      - file: jobs/biplane
      - file: jobs/implant
      - file: jobs/tissue
      - file: jobs/training-data
      - file: jobs/objective
  - caption: Tutorials
    chapters:
      - file: quickstart
      - file: tutorials/geometry
      - file: tutorials/drr
      - file: tutorials/paths
      - file: tutorials/signatures
      - file: tutorials/segmentation
      - file: tutorials/similarity
      - file: tutorials/registration
      - file: tutorials/trust
      - file: tutorials/path-space
      - file: tutorials/foreign
      - file: tutorials/bent-spine
      - file: tutorials/wrist
      - file: tutorials/implants
  - caption: How to
    chapters:
      - file: how-to/own-files
      - file: how-to/pictures
      - file: how-to/choose-objective
      - file: how-to/own-objective
      - file: how-to/pose-network
      - file: how-to/tracking
      - file: how-to/batches
      - file: how-to/other-tools
  - caption: Reference
    chapters:
      - file: reference/glossary
      - file: reference/api
      - file: reference/command-line
      - file: reference/dicom
      - file: reference/xray-cameras
      - file: reference/xray-pixels
      - file: reference/file-formats
      - file: reference/biplane-files
      - file: reference/meshes
      - file: reference/kinematics
      - file: reference/limits
      - file: reference/benchmarks
      - file: reference/benchmark-tables
      - file: reference/russakoff
      - file: reference/liao
      - file: reference/architecture
      - file: reference/citations
