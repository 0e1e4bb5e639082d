# Sourced by the other scripts. Moves to the checkout's root, creates the environment there if it is missing or
# environment.yml has changed, and puts its tools first on PATH. If .env is a link to an environment that is kept
# elsewhere, that one is used as it is.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
env_dir=$(realpath -m .env)

if [[ ! -L .env ]] && ! cmp -s environment.yml "$env_dir/environment.yml"; then
  if command -v micromamba >/dev/null; then
    create=(micromamba create --yes --quiet)
  elif command -v mamba >/dev/null; then
    create=(mamba env create --yes --quiet)
  elif command -v conda >/dev/null; then
    create=(conda env create --yes --quiet)
  else
    echo "error: install micromamba (mamba and conda do too), then run this again" >&2
    exit 2
  fi
  echo "Creating the build environment in $env_dir (about 4 GB)" >&2
  rm -rf "$env_dir"
  "${create[@]}" --prefix "$env_dir" --file environment.yml >&2
  cp environment.yml "$env_dir/environment.yml"
fi

export PATH="$env_dir/bin:$PATH"
export CC="$(uname -m)-conda-linux-gnu-gcc" CXX="$(uname -m)-conda-linux-gnu-g++"
# Lets several checkouts share one compiler cache.
export CCACHE_BASEDIR="$PWD" CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content
unset CFLAGS CXXFLAGS LDFLAGS
