# Sourced by the other scripts, which then run in the checkout's root and in the environment .env (about 4 GB). If that
# is a link to an environment that is kept elsewhere, it is used as it is.
source "$(dirname "${BASH_SOURCE[0]}")/conda.sh"
if [[ ! -L .env ]]; then provide_environment .env environment.yml; fi
use_environment .env
