package procs

import "testing"

const (
	batchJob = `
		10 slurmstepd: [7.batch]
			11 SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 SLURMD_NODENAME=n01 bash job.sh`
	task  = " SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURMD_NODENAME=n01 SLURM_PROCID="
	spawn = " python -c spawn_main --multiprocessing-fork"
)

func TestRanksUnderEachLauncher(t *testing.T) {
	for name, c := range map[string]struct{ tree, want string }{
		"no launcher": {batchJob + `
				12 nvidia-smi -l 1
				13 python -u train.py
					14 fork
					15 wandb-core`, "7/1001 of 0: 0=13"},
		"a script that sleeps": {batchJob + `
				12 sleep 100`, "7/1001 of 0: 0=12"},
		"srun with its tasks elsewhere": {batchJob + `
				12 srun python train.py
				13 tee log`, "7/1001 of 0:"},
		"srun, with a wrapper, and a RANK that the script exported": {batchJob + `
				12 srun wrapper.sh
		20 slurmstepd: [7.0]
			21 RANK=0` + task + `2 bash wrapper.sh
				23 python train.py
			22 RANK=0` + task + `3 python train.py`, "7/1001 of 4: 2=23 3=22"},
		"srun and torchrun, beside a monitor": {`
		20 slurmstepd: [7.0]
			21` + task + `1 bash -c launch
				22 python monitor.py
				23 python3.12 /env/bin/torchrun train.py
					24 RANK=2 LOCAL_RANK=0 WORLD_SIZE=8 python train.py
					25 RANK=3 LOCAL_RANK=1 WORLD_SIZE=8 python train.py`, "7/1001 of 8: 2=24 3=25"},
		"torchrun in a container, before its ranks start": {`
		20 slurmstepd: [7.0]
			21` + task + `1 starter
				23 python -m torch.distributed.run train.py`, "7/1001 of 0:"},
		"a rank that sets RANK for its helpers": {`
		20 slurmstepd: [7.0]
			21` + task + `1 python train.py
				22 RANK=1 LOCAL_RANK=1 python compile_worker
				23 RANK=1 LOCAL_RANK=1` + spawn, "7/1001 of 4: 1=21"},
		"accelerate with one process": {batchJob + `
				12 python /env/bin/accelerate launch train.py
					13 python train.py`, "7/1001 of 0: 0=13"},
		"deepspeed": {batchJob + `
				12 python /env/bin/deepspeed train.py
					13 python -u -m deepspeed.launcher.launch
						14 RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 python train.py
						15 RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 python train.py`, "7/1001 of 2: 0=14 1=15"},
		"Open MPI through srun": {`
		20 slurmstepd: [7.0]
			21` + task + `0 orted
				22 OMPI_COMM_WORLD_RANK=4 OMPI_COMM_WORLD_SIZE=6 lmp
				23 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 lmp`, "7/1001 of 6: 4=22 5=23"},
		"Open MPI with no launcher": {batchJob + `
				12 lmp
					13 orted --hnp --singleton-died-pipe 8`, "7/1001 of 0: 0=12"},
		"Hydra through ssh, which copies the first node's name": {`
		20 uid=0 cgroup=0::/system.slice/slurmstepd.scope/job_7/step_extern sshd
			21 hydra_pmi_proxy
				22 SLURMD_NODENAME=n00 RANK=0 PMI_RANK=2 PMI_SIZE=4 a.out`, "7/1001 of 4: 2=22"},
		"PALS": {`
		20 uid=0 palsd
			21 PBS_JOBID=8.head PALS_RANKID=5 a.out`, "8.head/1001 of 0: 5=21"},
		"Lightning on the second node": {batchJob + `
				12 NODE_RANK=1 python fit.py
					13 LOCAL_RANK=0 python compile_worker
					14 LOCAL_RANK=1 WORLD_SIZE=6 python /home/a/fit.py
						16 fork
					15 LOCAL_RANK=2 WORLD_SIZE=6 python /home/a/fit.py`, "7/1001 of 6: 3=12 4=14 5=15"},
		"a launcher of the user's own": {batchJob + `
				12 python train.py
					13 RANK=0 WORLD_SIZE=2 python train.py
					14 RANK=1 WORLD_SIZE=2 python train.py`, "7/1001 of 2: 0=13 1=14"},
		"torch.multiprocessing.spawn under srun, with a rank that has not joined": {`
		20 slurmstepd: [7.0]
			21` + task + `1 python train.py
				22 python -c from-multiprocessing.resource_tracker
				23 thread=pt_tcpstore` + spawn + `
				24` + spawn, "7/1001 of 8: 2=23 3=24"},
		"a pool of workers": {batchJob + `
				12 python prepare.py
					13 thread=python` + spawn + `
					14 thread=python` + spawn, "7/1001 of 0: 0=12"},
		"workers that use CUDA, as their rank does": {batchJob + `
				12 thread=cuda-EvtHandlr python train.py
					13 thread=cuda-EvtHandlr` + spawn + `
					14 thread=cuda-EvtHandlr` + spawn, "7/1001 of 0: 0=12"},
		"a SLUID, with cleaned environments": {`
		20 cgroup=0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_extern/slurm slurmstepd: [7.extern]
			21 uid=0 sleep 100000000
		30 uid=0 cgroup=0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_extern/user/task_special sshd
			31 RANK=9 python train.py`, "7/1001 of 0: 9=31"},
		"another node of the same host": {`
		20 slurmstepd: [7.0]
			21 SLURM_JOB_ID=7 SLURMD_NODENAME=n02 bash
				22 env= python train.py`, ""},
		"another user who claims the job": {batchJob + `
				12 python train.py
		30 uid=1002 SLURM_JOB_ID=7 RANK=0 WORLD_SIZE=99 python fake.py`, "7/1001 of 0: 0=12 7/1002 of 99: 0=30"},
		"a job that claims to be another": {batchJob + `
				12 SLURM_JOB_ID=6 python train.py`, "7/1001 of 0: 0=12"},
		"ranks that no event can hold": {batchJob + `
				12 RANK=-1 python a.py
				13 RANK=99999999999 python b.py`, "7/1001 of 0: 0=12"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, c.tree)
			n.wantRanks(c.want)
			n.wantRanks(c.want)
		})
	}
}

func TestARankIsGoneOnlyWhileItsLaunchLives(t *testing.T) {
	n := newNode(t, batchJob+`
				12 torchrun
					13 RANK=0 LOCAL_RANK=0 TORCHELASTIC_RESTART_COUNT=0 python train.py
					14 RANK=1 LOCAL_RANK=1 TORCHELASTIC_RESTART_COUNT=0 python train.py`)
	n.wantRanks("7/1001 of 0: 0=13 1=14")
	n.byPID[14].state = 'Z'
	n.wantRanks("7/1001 of 0: 0=13 1=gone")
	n.end(14)
	n.wantRanks("7/1001 of 0: 0=13 1=gone")
	n.end(13)
	n.start(12, "15 RANK=0 LOCAL_RANK=0 TORCHELASTIC_RESTART_COUNT=1 python train.py")
	n.wantRanks("7/1001 of 0: 0=15")
	n.end(12, 15)
	n.start(11, "16 python evaluate.py")
	n.wantRanks("7/1001 of 0: 0=16")
}

func TestRanksWithNoVariableKeepTheirNumbers(t *testing.T) {
	n := newNode(t, batchJob+`
				12 python train.py
					13 thread=pt_gloo_runloop`+spawn+`
					14 thread=pt_gloo_runloop`+spawn)
	n.wantRanks("7/1001 of 0: 0=13 1=14")
	n.start(12, "15"+spawn)
	n.wantRanks("7/1001 of 0: 0=13 1=14 2=15")
	n.end(13)
	n.wantRanks("7/1001 of 0: 0=gone 1=14 2=15")

	n = newNode(t, batchJob+`
				12 python fit.py
					13 LOCAL_RANK=1 python fit.py`)
	n.wantRanks("7/1001 of 0: 0=12 1=13")
	n.end(13)
	n.wantRanks("7/1001 of 0: 0=12 1=gone")
}

func TestAWrapperGivesWayToTheProgramAndTheProgramNotToItsHelpers(t *testing.T) {
	n := newNode(t, batchJob+`
				12 python /opt/conda/bin/conda run python train.py
					13 bash script
						14 python train.py
							15 fork
							16 cc1plus`)
	n.byPID[14].pages, n.byPID[15].pages, n.byPID[16].pages = 1000, 9000, 2000
	n.wantRanks("7/1001 of 0: 0=14")
}

func TestACommandHasItsDescendantsAndItsOwnTasks(t *testing.T) {
	tree := batchJob + `
				12 jobwatch run
					13 JOBWATCH_SOCKET=/a srun python train.py
				14 python unwatched.py
		20 slurmstepd: [7.0]
			21 JOBWATCH_SOCKET=/a` + task + `0 python train.py
			22` + task + `1 python with_export_none.py
			23 JOBWATCH_SOCKET=/a` + task + `2 SLURMD_NODENAME=n02 python train.py
		30 slurmstepd: [7.1]
			31 JOBWATCH_SOCKET=/b` + task + `3 python another_run.py
		40 uid=1002 JOBWATCH_SOCKET=/a RANK=3 python fake.py`
	newNode(t, tree, Options{Command: &Command{Job: "7", Parent: 12, Socket: "/a"}}).wantRanks("7/1001 of 4: 0=21 1=22")

	tree = `
		20 slurmstepd: [7.0]
			21` + task + `2 jobwatch run
				23 python train.py
			22` + task + `3 jobwatch run
				24 python train.py`
	newNode(t, tree, Options{Command: &Command{Job: "7", Parent: 22}}).wantRanks("7/1001 of 4: 3=24")
}
