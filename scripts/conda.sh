# Sourced by the other scripts: moves to the checkout's root, and has what they need to work in a conda environment.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# provide_environment FOLDER FILE creates it, unless it is there and FILE has not changed.
provide_environment() {
  local folder create wanted
  folder=$(realpath -m "$1")
  # The compiler's packages are named after the machine.
  wanted=$(sed "s/_linux-64/_linux-$(uname -m | sed s/x86_64/64/)/" "$2")
  if [[ -f $folder/environment.yml && $(<"$folder/environment.yml") == "$wanted" ]]; then return; fi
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
  echo "Creating the environment $folder" >&2
  rm -rf "$folder"
  mkdir -p build
  local file=build/wanted-$$.yml
  printf '%s\n' "$wanted" >"$file"
  "${create[@]}" --prefix "$folder" --file "$file" >&2
  mv "$file" "$folder/environment.yml"
}

# use_environment FOLDER [MACHINE] puts its tools first on PATH, and chooses its compiler for that kind of machine.
use_environment() {
  env_dir=$(realpath "$1")
  export PATH="$env_dir/bin:$PATH"
  export CC="${2:-$(uname -m)}-conda-linux-gnu-gcc" CXX="${2:-$(uname -m)}-conda-linux-gnu-g++"
  # Lets several checkouts share one compiler cache.
  export CCACHE_BASEDIR="$PWD" CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content
  unset CFLAGS CXXFLAGS LDFLAGS
}
