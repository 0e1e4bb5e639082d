# Sourced to work in the environment that wheels are built in.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/conda.sh"
provide_environment build/wheel-env python/packaging/environment.yml
use_environment build/wheel-env
