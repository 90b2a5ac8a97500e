# @package _global_
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  # A run writes .hydra/ and its log itself, once it has locked its directory. Hydra would write
  # them first, over those of an earlier run.
  output_subdir: null
  help:
    app_name: tercet
    template: |-
      Options are given as NAME=VALUE, such as model=ntn data=fb13 model.dim=50.
      Add -m to sweep over comma-separated values, and --cfg job to print the config.

      == Groups ==
      $APP_CONFIG_GROUPS
      == Values ==
      $CONFIG
