version: "2"

run:
  timeout: 15m
  build-tags: [chaos, compat]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    # Imports run one way: the command, then jobs and schema, then the library code
    # at the top of internal/, then db.
    depguard:
      rules:
        db:
          files: ["${base-path}/db/*.go", "!$test"]
          deny:
            - pkg: github.com/fenceq/fenceq
              desc: db imports nothing else of fenceq
        library-internals:
          files:
            - "${base-path}/internal/**"
            - "!${base-path}/internal/{command,dev,testkit}/**"
            - "!$test"
          deny:
            - pkg: github.com/fenceq/fenceq/jobs
              desc: jobs is built on the library code in internal/, not the other way round
            - pkg: github.com/fenceq/fenceq/schema
              desc: schema is built on the library code in internal/, not the other way round
        command-code:
          files:
            - "${base-path}/{db,jobs,schema,internal}/**"
            - "!${base-path}/internal/command/**"
            - "!$test"
          deny:
            - pkg: github.com/fenceq/fenceq/internal/command
              desc: only the command may import its code
        test-support:
          files:
            - "${base-path}/{cmd,db,jobs,schema,internal}/**"
            - "!${base-path}/internal/{dev,testkit}/**"
            - "!$test"
          deny:
            - pkg: github.com/fenceq/fenceq/internal/testkit
              desc: only tests and internal/dev may import test support
            - pkg: github.com/fenceq/fenceq/internal/dev
              desc: only make runs internal/dev
            - pkg: github.com/fenceq/fenceq/tests
              desc: nothing that ships may import tests
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - (github.com/jackc/pgx/v5.Tx).Rollback
        - (*database/sql.Tx).Rollback
  exclusions:
    presets:
      - std-error-handling # Close, Flush, printing and os.Remove

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
