#!/bin/sh
# Installs other vendors' OpenCL drivers and GPU compilers into a folder, and changes nothing
# outside it. Needs x86-64 Debian, and micromamba for the first two parts.
#
#   tools/vendors/install.sh FOLDER [intel-cpu] [pocl7] [ocloc] [amdgcn] [rusticl]
#
# Each part becomes a command in FOLDER/bin. A driver's command runs its arguments on that driver.
set -eu
[ $# -ge 1 ] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
mkdir -p "$1/bin"
folder=$(cd "$1" && pwd)
shift
[ $# -ge 1 ] || set -- intel-cpu pocl7 ocloc amdgcn

# command_file NAME: makes the standard input a shell script in FOLDER/bin.
command_file() {
  { echo '#!/bin/sh'; cat; } >"$folder/bin/$1"
  chmod +x "$folder/bin/$1"
}

# conda_driver NAME PACKAGE DEVICE
conda_driver() {
  micromamba create --quiet --yes --prefix "$folder/$1" --channel conda-forge "$2"
  # Without the library path, the loader drops the driver silently: Debian's libstdc++ is too old.
  command_file "$1" <<END
export LD_LIBRARY_PATH="$folder/$1/lib" OCL_ICD_VENDORS="$folder/$1/etc/OpenCL/vendors"
export CL_DELEGATE_DEVICE=$3
exec "\$@"
END
}

# use_release RELEASE: sets $apt to a folder with that Debian release's lists, and $root to its files.
use_release() {
  apt=$folder/apt-$1 root=$folder/$1
  if [ ! -e "$apt/conf" ]; then
    mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial" "$apt/empty" "$root"
    touch "$apt/status"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
      "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" \
      >"$apt/sources.list"
    cat >"$apt/new" <<END
Dir::Etc::sourcelist "$apt/sources.list"; Dir::Etc::sourceparts "$apt/empty";
Dir::State::lists "$apt/lists"; Dir::State::status "$apt/status"; Dir::Cache "$apt/cache";
Acquire::Languages "none";
END
    apt-get -qq -c "$apt/new" update --error-on=any
    mv "$apt/new" "$apt/conf"
  fi
}

# unpack_debian RELEASE PACKAGE...: unpacks packages and all they need into $root.
unpack_debian() {
  use_release "$1"
  shift
  apt-get -qq -c "$apt/conf" install --download-only --no-install-recommends "$@"
  unpack_new "$apt"/cache/archives/*.deb
  libraries=$root/usr/lib/x86_64-linux-gnu
  # The programs need their own release's libc.
  loader="$libraries/ld-linux-x86-64.so.2 --library-path $libraries"
}

unpack_new() {
  for package; do
    [ -e "$package.unpacked" ] || { dpkg -x "$package" "$root" && touch "$package.unpacked"; }
  done
}

for part; do
  [ ! -e "$folder/bin/$part" ] || continue
  case $part in
    intel-cpu) conda_driver intel-cpu intel-opencl-rt 0 ;;
    pocl7) conda_driver pocl7 'pocl-cpu>=7' cpu- ;;
    ocloc)
      unpack_debian sid intel-ocloc intel-opencl-icd
      echo "exec $loader $(ls "$root"/usr/bin/ocloc-*) \"\$@\"" | command_file ocloc
      ;;
    amdgcn)
      unpack_debian sid clang-22
      (cd "$apt" && apt-get -qq -c conf download rocm-device-libs-21 && unpack_new rocm*.deb)
      command_file amdgcn <<END
exec $loader $root/usr/lib/llvm-22/bin/clang -fintegrated-cc1 \\
  -resource-dir $root/usr/lib/llvm-22/lib/clang/22 -x cl -target amdgcn-amd-amdhsa \\
  --rocm-device-lib-path=$root/usr/lib/llvm-21/lib/clang/21/amdgcn/bitcode "\$@"
END
      ;;
    rusticl)
      # With sid's libclc, Rusticl cannot build fma, sin or cos. It works with trixie's.
      use_release trixie
      (cd "$apt" && apt-get -qq -c conf download libclc-19 && unpack_new libclc*.deb)
      libclc=$root/usr/lib
      unpack_debian sid mesa-opencl-icd
      # Its paths are built in, so the libraries are laid over the system's, for one process tree.
      command_file rusticl <<END
export OCL_ICD_VENDORS="$root/etc/OpenCL/vendors/rusticl.icd" RUSTICL_ENABLE=llvmpipe
export CL_DELEGATE_DEVICE=llvmpipe
exec unshare --map-root-user --mount sh -ec '
  mount -t overlay -o "lowerdir=$libclc:$root/usr/lib:/usr/lib" overlay /usr/lib
  exec "\$@"' rusticl "\$@"
END
      ;;
    *) echo "There is no part named $part." >&2; exit 2 ;;
  esac
done
