- name: weights_do_not_fit
  signs: ['in loading state_dict', 'state dictionary of the model', 'loaded state dict ', 'size mismatch for ']
  figures: ['size mismatch for (?P<layer>\S+): .*?Size\((?P<saved>\[.*?\])\).*?Size\((?P<built>\[.*?\])\)']
  blame: job
  summary: loaded weights that do not fit its model
  advice:
    - '{layer} is {saved} in the file and {built} in the model.'
    - 'Build the model with the settings that the weights were saved with, or load the right file. Keys that start with "module." were saved from a wrapped model.'

- name: devices_differ
  signs: ['Expected all tensors to be on the same device', 'Input type \(.*\) and (weight|bias) type \(.*(cuda|CUDA)', 'Input type \(torch\.cuda', 'can''t convert cuda:\d+ device type tensor', 'indices should be either on cpu']
  blame: job
  summary: mixed tensors of two devices
  advice: ['Move the model and every input to one device with .to(device), and call .cpu() before .numpy().', &look 'Look at {place}.']

- name: types_differ
  signs: ['expected scalar type', '(must|to) have the same dtype', 'Found dtype \w+ but expected', 'not implemented for ''\w+''', 'Input type \(.*should be the same', 'unscale FP16 gradients', 'to have one of the following scalar types']
  blame: job
  summary: mixed tensors of two types
  advice: ['Cast the tensors and the model to the type that the message asks for, and check the mixed-precision settings.', *look]

- name: shapes_differ
  signs: ['shapes cannot be multiplied', 'must match the size of tensor', 'Sizes of tensors must match', 'is invalid for input of size', '(?i)could not (be )?broadcast', 'cannot reshape', 'to have \d+ channels', 'each tensor to be equal size', '(?i)(shape|size|dimension) ?mismatch|incompatible shapes?|shapes .* (are incompatible|not aligned)', 'to match target batch_size|[Tt]arget size \(', 'Dimension out of range', 'inconsistent numbers of samples', 'is incompatible with (the )?layer', 'Dimensions must be equal', 'Expected \dD ', 'non-conformable|must be the same length|differing number of rows', 'dimensions must agree|incompatible sizes', 'same number of dimensions', 'inhomogeneous shape', 'Length of values \(']
  blame: job
  summary: combined arrays whose shapes do not fit
  advice: ['Print the shapes that go into the failing call, and compare them with the sizes that the model or the operation expects.', *look]

- name: label_out_of_range
  signs: ['Class values must be', 'Target -?\d+ is out of bounds', 'index out of range in self', 'outside the valid range of', 'Invalid classes inferred']
  blame: job
  summary: has a label or a token that its model has no place for
  advice: ['Compare the smallest and largest label or token with the number of classes or the size of the embedding. They count from 0.', *look]

- name: database
  signs: ['no such (?P<thing>(?:table|column): \S+)', '(sqlite3|psycopg2?|sqlalchemy|pymysql)\.[\w.]*(Operational|Programming|Integrity)Error']
  blame: job
  summary: had a database query fail
  advice:
    - 'The database has no {thing}.'
    - 'Check the query against the tables that the database has, and that the job opens the right one.'
    - *look

- name: not_supported
  signs: ['NotImplementedError', '(?m)^\w+Error: .*(does not support|is not supported|[uU]nsupported [^o])']
  blame: job
  summary: asked for something that is not supported
  general: true
  advice: ['Turn off or change the option that the message names, or use a model or a version that supports it.', *look]

- name: unused_parameters
  signs: ['Expected to have finished reduction', 'mark a variable ready only once', 'parameters that were not used in producing']
  blame: job
  summary: has parameters that DDP did not expect to be unused or reused
  advice: ['Freeze the parameters that take no part in the loss, or set find_unused_parameters=True. If activations are recomputed, set use_reentrant=False.']

- name: autograd
  signs: ['does not require grad and does not have a grad_fn', 'modified by an inplace operation', 'backward through the graph a second time', 'numpy\(\) on Tensor that requires grad', 'No gradients provided']
  blame: job
  summary: broke its graph of gradients
  advice: ['Look for a misplaced or missing detach(), a no_grad(), frozen parameters or an in-place change. torch.autograd.set_detect_anomaly(True) names the operation.', *look]

- name: empty_data
  signs: ['num_samples=0', 'n_samples=0', 'Found (array with )?0 (sample|files|images)', 'No objects to concatenate', 'need at least one array', 'expects a non-empty', '(?i)empty (sequence|dataset)|dataset is empty|iterable argument is empty', 'zero-size array', 'Found no valid file']
  blame: job
  summary: found no data
  advice: ['A data set or a list is empty. Check the data''s path, the pattern of its file names, and any filter or split.', *look]

- name: data_ran_out
  signs: ['(?m)^StopIteration']
  blame: job
  summary: ran past the end of an iterator
  advice: ['The data or another iterator had nothing left. Start it again at its end, or plan fewer steps.', *look]

- name: not_picklable
  signs: ['(?i)can(no|'')t pickle', 'PicklingError', 'is not JSON serializable', 'Can''t get (local object|attribute)']
  blame: job
  summary: could not serialise an object
  advice: ['Convert the object to plain values first. What goes to a worker process must be defined at the top of a module.', *look]

- name: main_guard
  signs: ['attempt has been made to start a new process', 'bootstrapping phase']
  blame: job
  summary: started processes while it was being imported
  advice: ['Put the script''s work under if __name__ == "__main__":.']

- name: unstable_simulation
  signs: ['Lost atoms', 'Out of range atoms', '(Bond|Angle|Dihedral) atoms? .*missing', 'Non-numeric (atom|pressure|box)', 'LINCS warnings', 'can ?not be settled', 'domain decomposition cell', 'Particle coordinate is (NaN|nan)', 'Atoms moving too fast', 'sigFpe', 'simulation unstable', 'potential energy is .*not finite']
  blame: job
  summary: became numerically unstable
  advice: ['The system blew up. Use a smaller time step, minimise or equilibrate it for longer, and check the starting structure or mesh and the parameters.']

- name: decomposition
  signs: ['no domain decomposition for', 'number of ranks you selected', 'number of processor directories', 'Bad grid of processors', 'some (nodes|processors) have no']
  blame: job
  summary: could not be divided among its ranks
  advice: ['Change the number of MPI ranks to one that fits the system, or decompose it again for this number.']

- name: not_converged
  signs: ['(?i)convergence (failure|not achieved)|(not|n''t|failed to) converge', 'ZBRENT', 'EDDDAV', 'ZPOTRF', 'too many bands', 'Maximum number of iterations exceeded', '(?i)singular matrix|(is|computationally|exactly) singular|not positive.definite|SingularException|problems computing cholesky']
  blame: job
  summary: could not solve its equations
  advice: ['Check the input for a degenerate or unreasonable case, and try a better starting point, more iterations or a sturdier algorithm.', *look]

- name: not_finite
  signs: ['(?i)\b(is|contains?|found|detected|returned|got) .{0,12}\b(nan|inf|infs|infinity)\b|\bnan (loss|values?|detected)|non-?finite|invalid values', 'loss scale (already at minimum|reached)', 'Floating.point exception|SIGFPE|FloatingPointError', 'floating (invalid|overflow|divide)', 'missing value where TRUE/FALSE']
  blame: job
  summary: computed a value that is not a number
  advice:
    - 'Check the inputs for missing values, and the code for a division by zero, a logarithm of zero or an overflow.'
    - 'It had trained to step {training_step}: lower the learning rate, clip the gradients or use bfloat16, and resume from before the loss went wrong.'
    - *look

- name: workflow_locked
  signs: ['LockException|Directory cannot be locked', 'IncompleteFilesException', 'Unable to acquire lock on session']
  blame: job
  summary: found what an earlier run of its workflow left
  advice: ['Make sure that no other run uses the folder. Then run snakemake with --unlock or --rerun-incomplete, or start Nextflow in a folder of its own.']

- name: workflow_files
  signs: ['Missing(Input|Output|Rule)Exception', 'Missing output file']
  blame: job
  summary: lacks a file that its workflow expects
  advice: ['Check the paths and wildcards of the rule or process against the files that exist. If an output only came late, raise --latency-wait.']

# Signals come after the causes that can stand in the same message, and before the engines that only pass them on.

- name: killed
  signs: ['\bKilled\b', 'SIGKILL', '(?i)signal:? 9\b', '(?i)code *[:=] -9\b', '(?i)exit ?(code|status)\W+137\b']
  blame: unknown
  summary: was killed
  advice:
    - 'The process that was killed was rank {rank}.'
    - 'SIGKILL without a word from the scheduler most often means that host memory ran out. Compare the job''s peak (MaxRSS in sacct) with what it asked for, and ask for more memory or use less.'

- name: worker_died
  signs: ['DataLoader worker .*exited unexpectedly', 'BrokenProcessPool|TerminatedWorkerError|KilledWorker', 'Actor(Unavailable|Died)Error|RayActorError|WorkerCrashedError|[wW]orker (has )?died', 'DeadKernelError', 'abruptly died']
  blame: unknown
  summary: lost a worker process
  advice: ['A worker died without an exception, most often because host memory ran out. Ask for more memory or use fewer workers, and look for the worker''s own error in its log.']

- name: bus_error
  signs: ['Bus error', 'SIGBUS', 'exit code 135\b']
  blame: unknown
  summary: died of a bus error
  advice: ['Memory or /dev/shm ran out, or a program or mapped file was changed while it ran. Ask for more memory, and do not rebuild what a running job uses.']

- name: segmentation_fault
  signs: ['(?i)segmentation (fault|violation)|segfault', 'SIGSEGV', '(?i)signal(:| number)? 11\b', '(?i)code *[:=] (-?11|139)\b', 'exit code 139\b', 'double free|free\(\): |malloc\(\): |munmap_chunk|corrupted (size|double)|stack smashing|buffer overflow']
  blame: job
  summary: crashed in native code
  advice: ['Native code used memory that was not its own. Try ulimit -s unlimited, check that its libraries are those that it was built with, and find the place with gdb, valgrind or python -X faulthandler.']

- name: process_limit
  signs: ['(CPU time|File size) limit exceeded']
  blame: job
  summary: passed a limit of its shell
  advice: ['ulimit -a in the job shows the limits on CPU time and file size. Raise the one that the message names, or split the work.']

- name: nextflow_task
  signs: ['Error executing process > ''(?P<process>[^'']+)''']
  blame: job
  summary: had a Nextflow task fail
  advice:
    - 'The task is {process}.'
    - 'Read .command.err in the task''s work folder, mend the cause, and run again with -resume.'

- name: snakemake_rule
  signs: ['Error in (?:rule|group) (?P<rule>\w+)', 'RuleException', 'a job execution failed']
  blame: job
  summary: had a Snakemake rule fail
  advice:
    - 'The rule is {rule}.'
    - 'Read the rule''s log, or run its command by hand. Once it is mended, Snakemake redoes only what is missing.'

- name: workflow_definition
  signs: ['No such variable: (?P<name>\S+)', 'ERROR ~ ', 'WorkflowError|WildcardError|InputFunctionException|AmbiguousRuleException']
  blame: job
  summary: has a fault in its workflow
  advice:
    - '{name} is not defined.'
    - 'Correct the workflow''s script or parameters where the message points, and try it with a dry run (snakemake -n, nextflow -preview).'
    - *look

- name: simulation_input
  signs: ['FOAM FATAL', '(?m)^ERROR( on proc \d+)?: .*\.(cpp|h):\d+\)', 'Error in routine ', '(Error|Inconsistency) in user input', '(?m)^Fatal error:$', 'Error termination|error termination', 'SICK JOB|VERY BAD NEWS|Error reading item', '\[ABORT\]']
  blame: job
  summary: was stopped by its simulation program
  advice: ['The program refused its input or its state. Correct what its message names in the input files, and try a short run first.']
