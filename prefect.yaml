# nodelore's flows as deployments on the work pool "nodelore". `nodelore deployments` prints this file.
#
#   export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
#   prefect worker start --type process --pool nodelore
#   prefect deploy --all
#   prefect deployment run nodelore-train/train --param config=/absolute/path/run.yaml
name: nodelore

# Entry points are modules: a worker needs nodelore installed, and fetches no code.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: nodelore
    job_variables:
      env: {DO_NOT_TRACK: "1", PREFECT_SERVER_ANALYTICS_ENABLED: "false"}

deployments:
  - name: featurize
    entrypoint: nodelore.flows.jobs.featurize
    work_pool: *pool

  - name: train
    entrypoint: nodelore.flows.jobs.train
    work_pool: *pool

  - name: compare
    entrypoint: nodelore.flows.studies.compare
    work_pool: *pool

  - name: tune
    entrypoint: nodelore.flows.studies.tune
    work_pool: *pool

  - name: predict
    entrypoint: nodelore.flows.jobs.predict
    work_pool: *pool

  - name: refresh
    entrypoint: nodelore.flows.jobs.refresh
    work_pool: *pool
    concurrency_limit: 1
    # To refresh every night, and retrain on Sundays:
    # parameters: {config: /absolute/path/run.yaml}
    # schedules:
    #   - {cron: "0 3 * * 1-6", timezone: UTC}
    #   - {cron: "0 3 * * 0", timezone: UTC, parameters: {retrain: true}}
