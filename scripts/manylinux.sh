#!/usr/bin/env bash
# manylinux.sh ARCHIVE FOLDER: builds the wheels for x86-64 and aarch64 from a source archive, and puts them in FOLDER.
# Zig is the C compiler, because it can link for either processor and for an older glibc than this machine's.
set -euo pipefail
archive=${1:?give the source archive} folder=${2:?give a folder for the wheels}
tools=$("$(dirname "$0")/tool.sh" python)/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$tools/uv" venv -q --python "$tools/python" "$work/env"
"$tools/uv" pip install -q --python "$work/env/bin/python" ziglang==0.15.2 auditwheel==6.8.2 wheel
PATH=$(echo "$work"/env/lib/*/site-packages/ziglang):$work/env/bin:$PATH
# Zig knows the linker's --wrap=NAME only as -wrap NAME, which cgo does not allow in a source file.
cat >"$work/env/bin/zig-wrapper" <<'SCRIPT'
#!/usr/bin/env bash
exec zig "${@/#-Wl,--wrap=/-Wl,-wrap,}"
SCRIPT
chmod +x "$work/env/bin/zig-wrapper"

for target in x86_64:amd64 aarch64:arm64; do
  processor=${target%:*}
  # gorgonia.org/cu asks for -I/usr/include. With -idirafter, the headers of Zig's glibc still come first.
  GOARCH=${target#*:} CC="zig-wrapper cc -target $processor-linux-gnu.2.28 -idirafter /usr/include" \
    "$tools/uv" build --python "$tools/python" --wheel --out-dir "$work/$processor" "$archive"
  # auditwheel cannot be asked for a given tag of another processor, so it reports the oldest glibc that suffices.
  report=$(auditwheel show "$work/$processor"/*.whl)
  if ! [[ $report =~ tag:[[:space:]]+\"manylinux_2_([0-9]+)_$processor\" ]] || [ "${BASH_REMATCH[1]}" -gt 28 ]; then
    echo "the wheel does not fit manylinux_2_28: $report" >&2
    exit 1
  fi
  echo "auditwheel: the wheel needs glibc 2.${BASH_REMATCH[1]}"
  wheel tags --remove --platform-tag "manylinux_2_28_$processor" "$work/$processor"/*.whl
  mv "$work/$processor"/*.whl "$folder/"
done
