# A cluster of one node without GPUs, set up as the operators' guide says.
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up
rdma link add rxe0 type rxe netdev eth0
mkdir /scratch
mount -t nfs filer:/srv/home /home
mount -t nfs filer:/srv/scratch /scratch
useradd --uid 2001 --no-create-home alice
install /payload/py-spy /usr/local/bin
install /payload/libunwind* /usr/local/lib
py-spy --version

cat >/etc/slurm/slurm.conf <<END
ClusterName=lab
SlurmctldHost=node(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=200
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MessageTimeout=100
BatchStartTimeout=100
ReturnToService=2
NodeName=node NodeAddr=127.0.0.1 CPUs=4 RealMemory=1200
PartitionName=main Nodes=node Default=YES State=UP
END
echo ConstrainRAMSpace=yes >/etc/slurm/cgroup.conf
systemctl start munge slurmctld slurmd

dpkg -i /payload/*.deb
cat >/etc/jobwatch/jobwatch.yaml <<END
agent: {server: "http://127.0.0.1:8420", token_file: /etc/jobwatch/agent.token}
email: {domain: example.org}
operators: {email: [oncall@example.org]}
END
. /payload/start.sh
