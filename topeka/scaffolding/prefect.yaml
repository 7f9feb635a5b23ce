# The one place for Topeka's schedules. `topeka up` deploys this file; against a team's server,
# create the process work pool `topeka` and run `prefect deploy --all` in the project's folder.

# Reads [project] name from topeka.toml, so that projects can share a server.
build:
  - topeka.flows.deployment.this_project:
      id: project

# Topeka is installed where the worker runs, so there is no code to fetch.
pull: []

definitions:
  work_pool: &work_pool
    name: topeka
    work_queue_name: "{{ project.name }}"

# Daylight saving skips 02:00-03:00 and repeats 01:00-02:00 in America/Chicago. Avoid those hours.
deployments:
  - name: "{{ project.name }}-retraining"
    entrypoint: topeka.flows.retraining:retrain
    parameters:
      config: "{{ project.config }}"
    work_pool: *work_pool
    schedules:
      - cron: "0 3 * * 0"
        timezone: America/Chicago

  - name: "{{ project.name }}-scoring"
    entrypoint: topeka.flows.scoring:score
    parameters:
      config: "{{ project.config }}"
    work_pool: *work_pool
    schedules:
      - cron: "0 4 * * *"
        timezone: America/Chicago
    triggers:
      - name: "{{ project.name }}: rescore with a new champion"
        type: event
        expect:
          - topeka.champion.promoted
        match:
          prefect.resource.id: "topeka.{{ project.name }}"
