//go:build e2e

package install

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// oom is a job's last words, and the alert that they give.
const oom, oomAlert = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "jobwatch runbook training_crashed"

// wantMainJob watches a command that crashes, away from the checkout.
func wantMainJob(t *testing.T, binary string) {
	t.Helper()
	want(t, sh(t, `cd /; "$1" run -- sh -c 'echo "$0" >&2; exit 3' "$2" || echo status $?`, binary, oom), oomAlert, "status 3")
}

func TestWhatMakeDistBuilds(t *testing.T) {
	sums := sh(t, `cd "$1"; sha256sum --check SHA256SUMS`, inWork("dist"))
	want(t, sums, ".deb: OK", ".rpm: OK", "jobwatch-0.1.0.dev1-py3-none-any.whl: OK", "completions.tar.gz: OK", filepath.Base(built("binary"))+": OK")
	want(t, sh(t, `"$1" version`, built("binary")), "jobwatch "+version+" ")

	binary, err := elf.Open(built("binary"))
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}
	want(t, sh(t, `rpm --query --package --list --scripts "$1"`, built("rpm")),
		"/usr/bin/jobwatch\n", "/usr/lib/systemd/system/jobwatch-agent.service\n", "/hooks/slurm-hook.sh\n", "systemd-sysusers")
}

func TestTheDeb(t *testing.T) {
	installDeb(t)
	wantMainJob(t, "jobwatch")
	want(t, sh(t, ". /usr/share/bash-completion/completions/jobwatch; complete -p jobwatch; jobwatch __complete inc"), "-F __start_jobwatch", "incidents")

	// Exposure runs from 0 to 100. An unconfined service has 96.
	for unit, exposure := range map[string]string{"jobwatch": "25", "jobwatch-agent": "50"} {
		path := "/usr/lib/systemd/system/" + unit + ".service"
		if complaints := sh(t, `systemd-analyze verify --recursive-errors=no "$1"`, path); complaints != "" {
			t.Error(complaints)
		}
		sh(t, `systemd-analyze security --offline=true --threshold="$2" "$1"`, path, exposure)
	}
}

func TestFromAGitURL(t *testing.T) {
	dir := t.TempDir()
	sh(t, `url=file://$(realpath "$1"); git clone -q --depth 1 "$url" "$2/clone"; make -C "$2/clone" build
		mv "$2/clone/jobwatch" "$2"; rm -rf "$2/clone"
		"$3" -m pip install -q --no-index --no-build-isolation --target "$2/python" "git+$url#subdirectory=sdk/python"`,
		checkout, dir, inLab("torch/bin/python"))
	want(t, sh(t, `cp testdata/diverge.py "$1/python"; cd /; "$1/jobwatch" run -- python3 "$1/python/diverge.py"`, dir), "runbook loss_nonfinite")
}

func TestTheLmodModule(t *testing.T) {
	prefix := t.TempDir()
	write(t, prefix+"/jobwatch.yaml", "")
	sh(t, `install -D "$2" "$1/bin/jobwatch"; install -D "$3" "$1/modulefiles/jobwatch/0.1.lua"
		"$4" -m pip install -q --no-index --target "$1/python" "$5"/*.whl`,
		prefix, built("binary"), checkout+"/deploy/modulefiles/jobwatch/site.lua", inLab("torch/bin/python"), inWork("dist"))
	want(t, sh(t, `set +u; . "$2"; module use "$1/modulefiles"; module load jobwatch
		echo "$JOBWATCH_CONFIG"; jobwatch run -- python3 testdata/diverge.py
		module unload jobwatch; command -v jobwatch || echo unloaded`, prefix, inLab("hpc/lmod/lmod/init/bash")),
		prefix+"/jobwatch.yaml", "runbook loss_nonfinite", "unloaded")
}

func TestTheGoSDKLeavesTheServerOut(t *testing.T) {
	const module = "github.com/jobwatch-hpc/jobwatch"
	dir := t.TempDir()
	write(t, dir+"/main.go", fmt.Sprintf("package main\n\nimport %q\n\nfunc main() { sdk.Start(sdk.Options{}).Log(1, sdk.Loss(2.3)) }\n", module+"/sdk"))
	imports := sh(t, `source=$(realpath "$1"); cd "$2"; cp "$source/go.sum" .; export GOPROXY=off CGO_ENABLED=0
		{ go mod init example.org/trainer; go mod edit -require "$3@v0.0.0" -replace "$3=$source"; go run -trimpath -mod=mod .; } &> log || { cat log; false; }
		go list -deps -f '{{if not .Standard}}{{.ImportPath}}{{end}}' .`, checkout, dir, module)
	want(t, imports, module+"/sdk\n")
	allowed := []string{"example.org/trainer", module + "/sdk", module + "/proto/", "connectrpc.com/connect", "google.golang.org/protobuf/"}
	for path := range strings.FieldsSeq(imports) {
		if !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
			t.Errorf("the SDK pulls in %s", path)
		}
	}
}
