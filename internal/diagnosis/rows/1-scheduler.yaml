# The first row that fits wins, and the files are read in the order of their names: so causes come before their symptoms.

- name: time_limit
  class: time_limit
  figures: ['walltime \d+ exceeded limit (?P<limit>\d+)']
  blame: job
  summary: reached its time limit
  general: true
  advice:
    - 'The limit was {limit} seconds.'
    - 'It had reached step {step} of {planned_steps}.'
    - 'Ask for more time (--time in Slurm, walltime in PBS), or split the work into shorter jobs.'
    - 'To go on from step {training_step} in a new job, resume from a checkpoint.'

- name: node_failure
  class: node_failure
  figures: ['Node failure on (?P<node>[\w-]+)']
  blame: cluster
  summary: lost a node
  advice:
    - 'Node {node} failed.'
    - 'A node''s failure is not the job''s fault: submit it again, unless the scheduler has already requeued it.'

- name: preempted
  class: cancelled
  signs: ['(?i)preempt|requeue']
  blame: unknown
  summary: was preempted or requeued
  general: true
  advice: ['The scheduler took its nodes back. Submit it again unless it was requeued, or use a partition or QOS that is not preempted.']

- name: cancelled
  class: cancelled
  blame: unknown
  summary: was cancelled
  general: true
  advice: ['Someone stopped it. If that was not you, sacct or qstat -xf shows who did.']

- name: step_not_created
  signs: ['Unable to (?:create (?:job )?step(?: for job \d+)?|allocate resources): (?P<reason>.*)', 'srun: fatal: (?P<reason>.*)', 'Batch job submission failed: (?P<reason>.*)']
  blame: job
  summary: asked Slurm for something that it refused
  advice:
    - 'Slurm says "{reason}".'
    - 'Make the options of srun or sbatch agree with each other, and with the tasks, CPUs, GPUs and memory that the job or its partition has.'

- name: launch_failed
  signs: ['[Tt]ask launch for .* failed', 'launch failed', 'Unable to confirm allocation', 'ORTE (daemon has unexpectedly failed|has lost communication|was unable to reliably)']
  blame: cluster
  summary: could not be started on its nodes
  advice: ['The launcher could not reach one of the nodes. Submit the job again, and give the operators its id if that fails too.']

- name: mpi_slots
  signs: ['not enough slots available']
  figures: ['satisfy the (?P<slots>\d+)']
  blame: job
  summary: asked MPI for more processes than it has slots
  advice:
    - 'mpirun asked for {slots} processes.'
    - 'Ask the scheduler for as many tasks (--ntasks, or mpiprocs in PBS) as mpirun starts, or lower its -np.'

- name: mpi_setup
  signs: ['was not built with SLURM', 'appears to have been direct launched', 'error (occurred )?in (P?MPI|internal)_Init', 'PMIx?2?_Init', 'allowed to run as root']
  blame: unknown
  summary: could not start MPI
  advice: ['Load the MPI module that the program was built with, and start it as that MPI expects: with mpirun, or with srun --mpi=pmix or pmi2.']
