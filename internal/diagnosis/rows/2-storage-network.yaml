- name: disk_quota
  signs: ['(?i)disk quota exceeded']
  figures: ['exceeded: ''(?P<path>[^'']+)''']
  blame: job
  summary: ran out of disk quota
  advice:
    - 'It could not write {path}.'
    - 'Your quota of space or of files is used up. Delete what you can, or write to scratch space.'
    - 'Caches in the home folder are a common cause: HF_HOME and XDG_CACHE_HOME move them.'

- name: shared_memory_full
  signs: ['(?i)insufficient shared memory|out of shared memory|unable to (write to file|open shared memory object) </torch_|No space left.*/dev/shm|/dev/shm.*No space left|creating shared memory segment']
  blame: job
  summary: ran out of shared memory
  advice: ['/dev/shm is full. Use fewer data loader workers or smaller batches, ask for more memory, or give the container a larger --shm-size.']

- name: disk_full
  signs: ['No space left on device', 'Not enough (free )?disk space', 'database or disk is full', 'PytorchStreamWriter failed writing', 'unexpected pos \d+ vs \d+', 'error while writing (from )?file', 'Not enough free space']
  figures: ['on device: ''(?P<path>[^'']+)''']
  blame: unknown
  summary: ran out of disk space
  advice:
    - 'It could not write {path}.'
    - 'Check the file system with df -h, and your quota. Free some space, or point the output, TMPDIR and the caches at a larger one.'

- name: storage_failed
  signs: ['Stale (NFS )?file handle', 'Input/output error', 'Remote I/O error', 'Transport endpoint is not connected', 'transport endpoint shutdown', 'Communication error on send']
  figures: ['Errno \d+\] [^:\n]+: ''(?P<path>[^'']+)''']
  blame: cluster
  summary: lost its file system
  advice:
    - 'The file was {path}.'
    - 'The file system failed a read or a write, which is seldom the job''s fault, unless another job replaced the file. Submit it again, and tell the operators.'

- name: too_many_files
  signs: ['Too many open files', 'received 0 items of ancdata']
  blame: job
  summary: opened too many files
  advice: ['Raise ulimit -n in the batch script, and close files after use. With PyTorch''s data loader, use fewer workers or set_sharing_strategy("file_system").']

- name: too_many_processes
  signs: ['can''t start new thread', 'pthread_create failed', 'Thread creation failed', 'resources for OMP thread', 'fork: (retry: )?Resource temporarily', 'unable to create (new )?native thread']
  blame: job
  summary: could not start another thread
  advice: ['Use fewer workers, and set OMP_NUM_THREADS to the CPUs that each process has. ulimit -u shows the limit.']

- name: file_locked
  signs: ['(?i)unable to lock file', 'database is locked', 'No locks available']
  blame: job
  summary: could not lock a file
  advice: ['Another process has the file open, or the file system has no locks. Give each job its own file. For HDF5, try HDF5_USE_FILE_LOCKING=FALSE.']

- name: port_in_use
  signs: ['(?i)address already in use', 'EADDRINUSE']
  figures: ['(?:port:? ?|\[::\]:|\d\.\d+:|'', )(?P<port>\d{2,5})\b']
  blame: job
  summary: found its port in use
  advice:
    - 'Port {port} is taken.'
    - 'Another process on the node, often another job, listens on the same port. Give each job its own, such as MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)), or use torchrun --standalone on one node.'

- name: wandb_login
  signs: ['api_key not configured', '(?i)wandb.*(not logged in|No API key|API key must|401|403|permission denied|AuthenticationError)']
  blame: job
  summary: could not log in to Weights & Biases
  advice: ['Run wandb login once on a login node, or set WANDB_API_KEY, and check the entity and the project. WANDB_MODE=offline needs no login.']

- name: wandb_unreachable
  signs: ['wandb\.\S*(CommError|ServiceStart\w+)', 'Error communicating with wandb', 'Run initialization has timed out', 'host=''api\.wandb\.ai']
  blame: job
  summary: could not reach Weights & Biases
  advice: ['Compute nodes often have no network. Set WANDB_MODE=offline, and run wandb sync later on a login node.']

- name: hub_login
  signs: ['GatedRepoError', 'gated (repo|dataset)', '40[13] Client Error.*\n?.*huggingface', 'LocalTokenNotFoundError', 'Invalid (user token|credentials in Authorization)', 'Token is required']
  figures: ['huggingface\.co/(?:api/\w+/)?(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]*\w)']
  blame: job
  summary: was refused by the Hugging Face Hub
  advice:
    - 'It needs access to {repo}.'
    - 'Check the name, accept the terms on its page if it is gated, and log in: run hf auth login, or set HF_TOKEN in the job.'

- name: hub_unreachable
  signs: ['couldn''t connect to ''https://huggingface', 'host=''[\w.-]*(huggingface|hf)\.co', 'LocalEntryNotFoundError', 'OfflineModeIsEnabled', 'Couldn''t reach .* on the Hub']
  blame: job
  summary: could not download from the Hugging Face Hub
  advice: ['Compute nodes often have no network. Download the model or data set on a login node, into an HF_HOME that the job can see, and run with HF_HUB_OFFLINE=1.']

- name: model_not_found
  signs:
    - '(?P<model>\S+) is not a local folder and is not a valid model'
    - '(?P<model>\S+) does not appear to have a file named'
    - 'Repo id must .*: ''(?P<model>[^'']+)'''
    - 'Incorrect path_or_model_id: ''(?P<model>[^'']+)'''
    - 'Can''t load (?:the )?\w+ (?:\w+ )?(?:for|of) ''(?P<model>[^'']+)'''
    - 'no file named \S+.* found in directory (?P<model>\S*\w)'
    - 'Dataset ''(?P<model>[^'']+)'' doesn''t exist'
    - 'RepositoryNotFoundError|HFValidationError'
  blame: job
  summary: could not find its model or data set
  advice:
    - 'Nothing that can be loaded was found at {model}.'
    - 'Check the path or the name. A folder that does not exist is taken for a name on the Hub, and a private name needs HF_TOKEN.'

- name: rate_limited
  signs: ['RateLimitError', '429.{0,20}Too Many Requests', 'insufficient_quota']
  blame: job
  summary: was turned away for making too many requests
  advice: ['Make fewer requests at once, retry after a pause, and check the account''s quota. Download shared files once, before the jobs start.']

- name: login_refused
  signs: ['AuthenticationError', '\b40[13]\b.{0,20}(Unauthorized|Forbidden)', 'api_key client option', '(?i)(incorrect|invalid|missing) api.key', 'NoCredentialsError|DefaultCredentialsError', 'Permission denied \(publickey', 'Could not find kaggle\.json']
  blame: job
  summary: could not log in to a service
  advice: ['The key or token is missing, wrong or out of date. A job cannot ask for one: set it in the job''s environment, or log in on a login node first.']

- name: certificate
  signs: ['CERTIFICATE_VERIFY_FAILED', 'SSL certificate problem']
  blame: unknown
  summary: could not verify a server's certificate
  advice: ['Point SSL_CERT_FILE and REQUESTS_CA_BUNDLE at the system''s certificates, or download the files on a login node first.']

- name: rendezvous_settings
  signs:
    - 'environment variable (?P<variable>\w+) expected, but not set'
    - 'KeyError: ''(?P<variable>(?:LOCAL_)?RANK|WORLD_SIZE|MASTER_\w+)'''
    - 'port number of the rendezvous endpoint|hostname of the rendezvous endpoint'
    - 'Default process group has not been initialized|initialize the default process group twice'
  blame: job
  summary: did not set up its distributed run
  advice:
    - '{variable} is not set.'
    - 'Start it with torchrun or the like, with MASTER_ADDR and MASTER_PORT (or --rdzv-endpoint HOST:PORT) set and not empty, and call init_process_group once.'

- name: rendezvous_failed
  signs: ['Rendezvous(Connection|Timeout|Closed)Error', 'client socket has (timed out|failed to connect)', 'waiting for clients', 'Timed out initializing process group', 'DistStoreError', 'retrieving ncclUniqueId.*timeout', 'connectFullMesh failed']
  figures: ['(?P<joined>\d+/\d+) clients joined']
  blame: unknown
  summary: could not gather its ranks
  advice:
    - 'Only {joined} joined.'
    - 'Look for an earlier error on the other nodes. Check that all of them start the program, with the same MASTER_ADDR, port and number of nodes.'

- name: local_server_down
  signs: ['(localhost|127\.0\.0\.1|0\.0\.0\.0).*Connection refused', 'Connect call failed \(''127\.', 'Failed to connect to Ollama', 'Could not find any running Ray', 'Failed to connect to GCS']
  blame: job
  summary: could not reach a server of its own
  advice: ['The server had not started, or had died. Start it in the same job, wait until it answers, and check its log and its port.']

- name: download_broken
  signs: ['IncompleteRead|ChunkedEncodingError|ContentTooShortError|RemoteDisconnected', '\b50[0234] Server Error|HTTP Error 50[0234]']
  blame: unknown
  summary: had a download fail
  advice: ['The server or the connection failed. Try again, and better fetch the files once before the job starts.']

- name: bad_address
  signs: ['\b404 Client Error|HTTP Error 404']
  blame: job
  summary: asked for an address that does not exist
  advice: ['Check the address or the name that it is made from. The file may have moved.']

- name: no_network
  signs: ['Network is unreachable', 'Name or service not known', 'Temporary failure in name resolution', '(?i)could not resolve host', 'Max retries exceeded with url', 'urlopen error', 'CondaHTTPError', 'APIConnectionError', 'URL fetch failure', 'cannot open URL', 'UnknownHostException', '(requests|httpx)\.\S*(Connect|Timeout|Proxy)']
  figures: ['host=''(?P<host>[\w.-]+)''', 'https?://(?P<host>[\w.-]+)']
  blame: job
  summary: could not reach the network
  advice:
    - 'It tried to reach {host}.'
    - 'Compute nodes often have no network. Download what it needs on a login node first, or set the site''s proxy in https_proxy.'

- name: licence
  signs: ['(?i)licen[sc]e (checkout failed|manager error|server|has expired|expired|not found)', '(?i)(no|unable to (get|obtain|check ?out)( an?)?)( \w+)? licen[sc]e', 'FLEXlm|FlexNet']
  blame: unknown
  summary: could not get a licence
  advice: ['All licences may be in use, or the licence server out of reach. Check the licence variable, try later, and then ask the operators.']
