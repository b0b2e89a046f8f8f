- name: gpu_memory_fault
  class: ecc
  blame: cluster
  summary: hit an uncorrectable GPU memory error
  advice:
    - 'The GPU is on {node}.'
    - 'This is a hardware fault. Submit the job again on other nodes, and tell the operators.'

- name: gpu_broken
  signs: ['fallen off the bus', 'GPU is lost', 'uncorrectable NVLink', 'Driver/library version mismatch', 'system not yet initialized', 'unsupported display driver / cuda driver', 'CUDA unknown error', 'Unable to determine the device handle', 'GPU requires reset']
  blame: cluster
  summary: found a GPU or its driver broken
  advice:
    - 'The node is {node}.'
    - 'The node''s GPU or driver is not working. Submit the job again on other nodes (--exclude in Slurm), and tell the operators.'

- name: gpu_busy
  signs: ['busy or unavailable', 'CUDA_ERROR_DEVICE_UNAVAILABLE', 'cudaErrorDevicesUnavailable']
  blame: unknown
  summary: found its GPU in use
  advice: ['Another process holds the GPU. Give each process its own, and leave CUDA_VISIBLE_DEVICES as the scheduler set it. If you do, tell the operators.']

- name: kv_cache
  signs: ['No available memory for the cache blocks', 'larger than the (maximum number of tokens that can be stored in|available) KV cache', 'less than desired GPU memory utilization']
  blame: job
  summary: had too little GPU memory for its KV cache
  advice: ['Lower max_model_len, fit gpu_memory_utilization to the memory that is free, or spread the model over more GPUs with tensor_parallel_size.']

- name: gpu_memory_taken
  signs:
    - 'Process (?P<pid>\d+) has (?P<held>\d{2,}\.\d+ GiB) memory in use.*this process has (?P<own>[0-4]\.\d+ GiB|[\d.]+ MiB)'
    - 'Process (?P<pid>\d+) has (?P<held>[5-9]\.\d+ GiB) memory in use.*this process has (?P<own>[\d.]+ MiB)'
    - 'this process has (?P<own>[0-4]\.\d+ GiB|[\d.]+ MiB) memory in use.*Process (?P<pid>\d+) has (?P<held>\d{2,}\.\d+ GiB)'
  blame: unknown
  summary: ran out of GPU memory that another process holds
  advice:
    - 'Process {pid} holds {held} of the GPU, and this one only {own}.'
    - 'If that process is yours, end it or give each process its own GPU. If it is not, leave CUDA_VISIBLE_DEVICES as the scheduler set it, and tell the operators.'

- name: gpu_out_of_memory
  class: cuda_oom
  figures: &gpuFigures
    - '(?:Tried|trying) to allocate (?P<asked>[\d.]+ ?\w+)'
    - 'total capac\w+ of (?P<total>[\d.]+ \w+) of which (?P<free>[\d.]+ \w+) is free'
    - '(?P<total>[\d.]+ \w+) total capacity;.* (?P<free>[\d.]+ \w+) free'
    - '(?P<idle>[\d.]+ GiB) is reserved by PyTorch but unallocated'
    - 'tensor with shape ?(?P<shape>\[[\d,]+\])'
  blame: job
  summary: ran out of GPU memory
  advice: &gpuAdvice
    - 'It asked for {asked} more.'
    - 'The GPU had {free} free of {total}.'
    - 'A tensor of shape {shape} did not fit.'
    - 'Lower the batch size or the size of the inputs, use lower precision, or ask for a GPU with more memory.'
    - '{idle} was reserved and unused, which PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True can win back.'

- name: gpu_out_of_memory
  signs: ['(?i)(cuda|hip|gpu).{0,40}out of memory', 'OOM when allocating', 'cudaMalloc.* failed']
  figures: *gpuFigures
  blame: job
  summary: ran out of GPU memory
  advice: *gpuAdvice

- name: java_heap
  signs: ['java\.lang\.OutOfMemoryError', 'insufficient memory for the Java', 'Could not reserve enough space for']
  blame: job
  summary: ran out of Java heap
  advice: ['Raise the heap with -Xmx, and ask the scheduler for somewhat more memory than that.']

- name: host_out_of_memory
  class: host_oom
  figures: &hostFigures
    - '(?:[Uu]nable to allocate|tried to allocate|vector of size|Error allocating) (?P<asked>[\d.]+ ?\w+)'
    - 'mem (?P<used>\w+) exceeded limit (?P<limit>\w+)'
    - 'memory limit \((?P<used>\d+) > (?P<limit>\d+)\)'
  blame: job
  summary: ran out of host memory
  advice: &hostAdvice
    - 'It asked for {asked} at once.'
    - 'It used {used}, against a limit of {limit}.'
    - 'Ask for more memory (--mem in Slurm, mem in PBS), or hold less data at once and use fewer worker processes.'

- name: host_out_of_memory
  signs: ['(?i)out.of.memory', 'Error allocating \d+ bytes', 'Allocation would exceed memory', 'OOM killer', 'exceeded (its )?memory', '(?i)not enough memory|failed to allocate|memory allocation (of \d+ bytes )?failed']
  figures: *hostFigures
  blame: job
  summary: ran out of host memory
  advice: *hostAdvice

- name: driver_too_old
  signs: ['driver on your system is too old(?: \(found version (?P<version>\d+))?', 'driver version is insufficient', 'unsupported toolchain', 'UNSUPPORTED_PTX_VERSION', 'forward compatibility was attempted']
  blame: job
  summary: needs a newer NVIDIA driver than the node has
  advice:
    - 'The driver reports CUDA version {version}.'
    - 'Install a build for the CUDA version that nvidia-smi shows on the compute nodes, or for an older one.'

- name: gpu_not_supported
  signs: ['no kernel image is available', 'is not compatible with the current PyTorch', 'invalid device function', 'Unsupported gpu architecture', 'CUDA_ERROR_NO_BINARY_FOR_GPU']
  blame: job
  summary: was not built for this kind of GPU
  advice: ['Install or compile a build for this GPU''s compute capability (TORCH_CUDA_ARCH_LIST), or ask for a kind of GPU that the build supports.']

- name: gpu_too_old
  signs: ['only supports Ampere', '(?i)bf(loat)?16.*(not support|only supported|Ampere)|n.t support bf(loat)?16', 'requires Ampere', '(?i)minimum capability']
  blame: job
  summary: needs a newer kind of GPU
  advice: ['bfloat16, TF32 and FlashAttention need an Ampere GPU or a later one. Ask for one, or use float16 and another kind of attention.']

- name: cuda_version
  signs:
    - 'detected CUDA version \((?P<found>[\d.]+)\) mismatches.*\n?.*PyTorch \((?P<wanted>[\d.]+)\)'
    - 'Installed CUDA version (?P<found>[\d.]+) does not match.*with (?P<wanted>[\d.]*\d)'
    - 'compiled with different CUDA|cuDNN version incompatib|Loaded runtime CuDNN|CUDA Setup failed|DNN library (is not found|initialization failed)|libdevice not found'
  blame: job
  summary: mixes two versions of CUDA
  advice:
    - 'It found CUDA {found}, and was built for {wanted}.'
    - 'Load the CUDA and cuDNN modules that the framework was built for, or reinstall its packages for one version.'

- name: no_cuda_toolkit
  signs: ['CUDA_HOME (environment variable is not set|does not exist)', 'No such file or directory: ''\S*nvcc''', 'nvcc: (command )?not found']
  blame: job
  summary: found no CUDA toolkit
  advice: ['Load a CUDA module in the batch script, and set CUDA_HOME to its folder.']

- name: cpu_only_build
  signs: ['not compiled with (CUDA|GPU)', 'not linked with support for cuda']
  blame: job
  summary: uses a build without GPU support
  advice: ['The environment has a build for CPUs only. Reinstall the package with CUDA support.']

- name: no_gpu
  signs: ['No (CUDA|HIP) GPUs are available', 'Found no NVIDIA driver', 'no CUDA-capable device', 'CUDA_ERROR_NO_DEVICE', 'cuda\.is_available\(\) is False', 'No supported gpu backend', 'no GPUs? (found|detected|available)', '(?i)(cuda|gpu) (is )?(not |un)available', 'libcuda\.so\S*: cannot open']
  blame: job
  summary: found no GPU
  advice: ['Ask for a GPU (--gres=gpu:1 in Slurm, ngpus=1 in PBS) in a partition that has them, and give a container --nv. If the job did hold one, tell the operators.']

- name: wrong_gpu_number
  signs: ['invalid device ordinal', 'Duplicate GPU detected', 'Invalid device id', 'But your machine only has', 'device >= 0 && device < num_gpus', 'device_count\(\) is \d', 'required GPUs exceeds', 'only \d+ GPUs? (are |is )?available']
  blame: job
  summary: used a GPU that it does not have
  advice: ['Start one process for each GPU that the job holds, and number them from 0 on each node, by LOCAL_RANK. Do not set CUDA_VISIBLE_DEVICES yourself.']

- name: device_assert
  signs: ['device-side assert', 'srcIndex < srcSelectDimSize', 't >= 0 && t < n_classes']
  blame: job
  summary: failed an assertion on the GPU
  advice: ['This is nearly always an index out of range: a token beyond the vocabulary, a label beyond the classes, or a sequence that is too long. Rerun with CUDA_LAUNCH_BLOCKING=1, or on the CPU, to find the line.']

- name: cuda_in_fork
  signs: ['re-initialize CUDA in forked', 'CUDA error: initialization error']
  blame: job
  summary: used CUDA in a forked process
  advice: ['Use the spawn start method, or keep CUDA out of worker processes.']

- name: cuda_library
  signs: ['CUBLAS_STATUS_(NOT_INITIALIZED|EXECUTION_FAILED)', 'CUDNN_STATUS_', 'Failed to get convolution algorithm', 'nable to find (a valid cuDNN algorithm|an engine)']
  blame: unknown
  summary: hit an error in cuBLAS or cuDNN
  advice: ['This often hides a full GPU, an index out of range, or libraries of two CUDA versions. Try a smaller batch, and rerun with CUDA_LAUNCH_BLOCKING=1.']

- name: cuda_error
  class: cuda_error
  blame: unknown
  summary: hit a CUDA error
  advice: ['Rerun with CUDA_LAUNCH_BLOCKING=1 to find the call that fails. If it fails on one node only, tell the operators.']

- name: collective_mismatch
  signs: ['Detected mismatch between collectives']
  blame: job
  summary: called collectives that do not match
  advice: ['Every rank must make the same calls in the same order: look for a branch, a batch count or a shape that differs by rank.']

- name: collective_timeout
  class: nccl_timeout
  figures: ['OpType=_?(?P<operation>\w+)', 'Timeout\(ms\)=(?P<seconds>\d+)\d{3}\)']
  blame: unknown
  summary: timed out in a collective
  advice:
    - 'A rank waited {seconds} s in {operation}.'
    - 'Another rank never arrived: it had died, had taken another branch, or was busy alone, as in preparing data or saving.'
    - 'Look at what the other ranks last printed. Do slow work before the job, or raise the timeout of init_process_group (ddp_timeout).'

- name: fabric_error
  signs: ['Got completion (from peer|with error)', 'IBV_WC_', 'async fatal event', '(?i)transport retry count exceeded']
  blame: cluster
  summary: hit an error in the network
  advice: ['The fabric lost its connection between two nodes. Unless another rank failed first, submit the job again and tell the operators.']

- name: peer_lost
  signs: ['gloo/transport', 'remote process exited', 'ncclRemoteError', 'communicator was aborted', 'closed by remote peer', '[Ff]ailed to recv, got 0']
  blame: unknown
  summary: lost one of its ranks
  advice: ['This error only followed the end of another rank. Look for that rank''s own error, or for a kill for memory on its node.']

- name: nccl_error
  class: nccl_error
  blame: unknown
  summary: hit a NCCL error
  advice: ['Look for an earlier error on another rank. If there is none, rerun with NCCL_DEBUG=INFO, check NCCL_SOCKET_IFNAME, and show the operators its warnings.']
