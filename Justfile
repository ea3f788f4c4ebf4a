# Each recipe calls ./run, which makes .venv on first use. An arm may be given as `12k-ep20` or as `ARM=12k-ep20`.

set positional-arguments

# List the recipes
default:
    @just --list

# Build an arm and check it against its lock
prepare *ARGS:
    @{{ strip_arm }}; ./run prepare "$@"

# Rebuild arms in scratch space and compare with their locks
verify *ARGS:
    @{{ strip_arm }}; ./run verify "$@"

# Train on an arm
train *ARGS:
    @{{ strip_arm }}; ./run train "$@"

# Run the tests
test *ARGS:
    @./run test "$@"

# Run ruff, mypy and import-linter
lint:
    @./run lint

# Run the benchmarks
bench *ARGS:
    @./run bench "$@"

# Rebuild the locks under other versions of Python and the libraries
matrix *ARGS:
    @.ci/matrix "$@"

# After a recipe's name, just passes `ARM=x` on as a word like any other.
[private]
strip_arm := 'for word; do shift; set -- "$@" "${word#ARM=}"; done'
