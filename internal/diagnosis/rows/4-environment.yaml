- name: missing_environment
  signs:
    - 'Could not find conda environment: (?P<environment>\S+)'
    - 'Not a conda environment: (?P<environment>\S+)'
    - '(?P<environment>\S+)/bin/activate: No such file'
    - 'conda\.sh: No such file'
  figures: &lacks ['No module named ''?(?P<module>[\w.]+)']
  blame: job
  summary: could not activate its environment
  advice:
    - 'There is no environment {environment} on the node.'
    - 'Without it, Python did not find {module}.'
    - 'Correct the environment''s name or path in the batch script (conda env list shows them), or create it.'

- name: environment_exists
  signs: ['prefix already exists: (?P<environment>\S+)']
  blame: job
  summary: could not create its conda environment
  advice:
    - 'There is already one at {environment}.'
    - 'Use it as it is, bring it up to date with conda env update, or remove it first with conda env remove.'

- name: conda_not_set_up
  signs: ['Run ''conda init''', 'shell has not been properly configured', 'CommandNotFoundError', '(conda|mamba|activate): ((command )?not found|No such file)']
  figures: *lacks
  blame: job
  summary: could not activate its conda environment
  advice:
    - 'Without its environment, Python did not find {module}.'
    - 'A batch script does not read .bashrc. Load the conda module, or source etc/profile.d/conda.sh from conda''s folder, before conda activate.'

- name: missing_modulefile
  signs: ['module\(s\) are unknown:\s+"(?P<name>[^"]+)', 'Unable to locate a modulefile for ''(?P<name>[^'']+)', 'Lmod has detected the following error', '(module|ml): (command )?not found']
  figures: *lacks
  blame: job
  summary: could not load a software module
  advice:
    - 'The module {name} did not load.'
    - 'Then Python did not find {module}.'
    - 'Find its name and what it needs with module spider or module avail, and correct the module load line. If module itself is unknown, start the script with #!/bin/bash -l.'

- name: numpy_version
  signs: ['numpy\.dtype size changed', 'compiled using NumPy 1', 'numpy\.core\.multiarray failed to import', 'Numpy is not available', 'No module named ''numpy\._core', 'module ''numpy'' has no attribute', 'was removed in (the )?NumPy']
  blame: job
  summary: has a version of NumPy that its code does not fit
  advice: ['Install the version of NumPy that the code and its packages were written for, often "numpy<2", or upgrade them together.']

- name: missing_module
  signs: ['No module named ''?(?P<module>[\w.]*\w)', 'No package metadata was found for (?P<module>\S+)', 'The ''(?P<module>\S+)'' distribution was not found']
  blame: job
  summary: could not import a Python module
  advice:
    - 'The Python that the job ran has no module {module}.'
    - 'Its package is called {pip_package}.'
    - 'Activate the right environment in the batch script, or install the package there (pip install). If the module is your own, run from the project''s folder or set PYTHONPATH.'

- name: missing_library
  signs: ['(?P<library>[\w.+-]+\.so[\d.]*): cannot open shared object', 'Could not load (?:dynamic )?library ''?(?P<library>[\w.+-]+)']
  blame: job
  summary: could not load a shared library
  advice:
    - '{library} was not found on the node.'
    - 'Load the modules that the program was built with, or install the library and add its folder to LD_LIBRARY_PATH. ldd shows what is missing.'

- name: library_version
  signs: ['version .(?P<symbol>\w+_[\d.]+)'' not found', 'undefined symbol: (?P<symbol>\w{1,80}\b)?', 'symbol lookup error', 'operator torchvision::\w+ does not exist']
  blame: job
  summary: loaded a library of the wrong version
  advice:
    - 'The library that was loaded lacks {symbol}.'
    - 'It was built against other versions than the job has. Load the same modules as at the build, or rebuild or reinstall the package in this environment.'

- name: circular_import
  signs: ['circular import', 'attempted relative import']
  blame: job
  summary: could not import its own code
  advice: ['Check that no file of yours has a package''s name and that no two import each other. Run a package''s script with python -m.']

- name: package_version
  signs: ['cannot import name ''?(?P<name>\w+)''?(?: from ''(?P<module>[\w.]+))?', 'module ''(?P<module>[\w.]+)'' has no attribute ''(?P<name>\w+)']
  blame: job
  summary: uses a name that a module does not have
  advice:
    - '{module} has no {name}.'
    - 'Check the spelling. If it is an installed package, its version is not the one that the code was written for: install that one, or update the code.'

- name: broken_package
  signs: ['(?m)^While importing (?P<package>\S+)']
  blame: job
  summary: could not import a package
  advice:
    - '{package} fails as it is imported, so its version does not fit Python or another package.'
    - 'Run pip check, upgrade it or pin versions that fit, and try the import on a login node.'

- name: model_too_new
  signs: ['Transformers does not recognize this architecture', 'trust_remote_code=True', 'Tokenizer class \w+ does not exist', '`rope_scaling` must be']
  blame: job
  summary: has a model that its transformers cannot load
  advice: ['Upgrade transformers, or pass trust_remote_code=True if the model brings code of its own that you trust.']

- name: missing_r_package
  signs: ['there is no package called [‘''"](?P<package>[\w.]+)', 'package or namespace load failed for [‘''"](?P<package>[\w.]+)']
  blame: job
  summary: could not load an R package
  advice:
    - 'R could not load {package}.'
    - 'Install it on a login node with the same R module as the job loads, and check R_LIBS_USER.'

- name: missing_julia_package
  signs: ['Package (?P<package>\w+) (?:\S+ )?(?:not found in|is required but does not seem)']
  blame: job
  summary: could not load a Julia package
  advice:
    - 'Julia could not load {package}.'
    - 'Start julia with --project, and run Pkg.add or Pkg.instantiate() on a login node first.'

- name: missing_class
  signs: ['Can''t locate (?P<name>\S+) in @INC', '(?:ClassNotFoundException:|NoClassDefFoundError:|load main class) (?P<name>\S+)', 'module ''(?P<name>\S+)'' not found:']
  blame: job
  summary: could not load a library of its language
  advice:
    - '{name} was not found.'
    - 'Install it, or add its folder to the search path (PERL5LIB, the class path, LUA_PATH) in the batch script.'

- name: java_version
  signs: ['UnsupportedClassVersionError']
  blame: job
  summary: needs a newer Java
  advice: ['Load a newer Java module in the batch script.']

- name: build_failed
  signs: ['Error building extension', 'Ninja is required', 'Failed to find C compiler', 'make(\[\d+\])?: \*\*\*', 'CMake Error', 'ld returned \d exit', '\.(c|cc|cpp|cu|h|hpp):\d+(:\d+)?: (fatal )?error', 'Failed (building|to build) ']
  blame: job
  summary: could not compile its code
  advice: ['Read the compiler''s first error in the log. Load the compiler, CUDA and library modules that the build needs, and build before you submit.']

- name: missing_package
  signs: ['(?m)^(ImportError|ModuleNotFoundError)', '`?pip install ', 'No matching distribution found', 'VersionConflict|DistributionNotFound']
  blame: job
  summary: could not import a package
  advice: ['A package is missing from the job''s environment, or has the wrong version. Install what the message names, and try the import on a login node.']

- name: windows_line_ends
  signs: ['\$''[^'']*\\r''', '\^M: bad interpreter', 'DOS line breaks']
  blame: job
  summary: has a script with Windows line ends
  advice: ['Convert the script with dos2unix.']

- name: broken_command_line
  signs: ['line \d+: (?P<option>--?[a-z][\w=./-]*): (command not found|No such file)', '(failed to run command [‘''][ \t]+[’'']|line \d+: [ \t]+: command not found)']
  blame: job
  summary: has a command line that breaks off
  advice:
    - 'The shell took {option} for a command.'
    - 'The line before it lacks its closing backslash, or has a space, a comment or an empty line after that.'

- name: not_bash
  signs: ['(source|\[\[): not found']
  blame: job
  summary: ran a bash script in another shell
  advice: ['sh does not know source or [[. Start the script with #!/bin/bash.']

- name: missing_command
  signs:
    - '(?P<command>[^\s:]+): (?:[Cc]ommand )?not found'
    - 'execve\(\): (?P<command>\S+): No such file'
    - 'execvp error on file (?P<command>\S+)'
    - '(?:env:|failed to run command) [‘'']?(?P<command>[^\s:’'']+)'
    - 'unable to (find the specified executable|launch the specified application)|bad interpreter'
    - 'exit (code|status)\W+127\b'
  blame: job
  summary: could not find a command
  advice:
    - 'The node has no {command} on the job''s PATH.'
    - 'Check the command''s spelling, and load its module or activate its environment in the batch script, or give its full path.'

- name: wrong_cpu
  signs: ['Illegal instruction', 'SIGILL', 'Exec format error', 'cannot execute binary file', 'exit code 132\b']
  blame: job
  summary: was built for another kind of CPU
  advice: ['Rebuild the program on the kind of node that runs it, without -march=native, or ask for the nodes that it was built for.']

- name: no_display
  signs: ['(?i)(cannot|could ?n.t|could not|unable to) (open|connect to) (X server|display)', 'no \$DISPLAY', 'Qt platform plugin', 'NoSuchDisplayException', 'DISPLAY environment variable', 'unable to start device (X11|PNG)']
  blame: job
  summary: tried to open a window
  advice: ['A batch job has no display. Set MPLBACKEND=Agg or QT_QPA_PLATFORM=offscreen, or run it under xvfb-run.']

- name: waits_for_input
  signs: ['EOF when reading a line', 'BdbQuit']
  blame: job
  summary: asked for input, which a batch job cannot give
  advice: ['Remove the input() or the breakpoint, or pass the answer as an option.', 'It is at {place}.']

- name: wrong_arguments
  signs:
    - 'unrecognized arguments: (?P<unknown>.{1,120})'
    - 'No such option:? (?P<unknown>\S+)'
    - 'not used by the HfArgumentParser: (?P<unknown>.{1,120})'
    - 'Unknown command.line (?:flag|option) (?P<unknown>\S+)'
    - 'arguments are required: (?P<missing>.{1,120})'
    - 'Missing (?:option|argument) (?P<missing>\S*[^\s.])'
    - '(?:error: argument|Invalid value for) (?P<wrong>[^\s:]+)'
    - '(?m)^\S+\.py: error: |too few arguments|ambiguous option|No such command|unexpected extra arg|Flags parsing error|Could not consume arg|^[uU]sage: '
    - '(?i)(invalid|unknown|unrecognized|illegal) option'
    - 'error: (?:option|invalid command|unexpected argument|unrecognized subcommand) (?P<unknown>''[^'']+''|-\S+) ?(?:not recognized|found|$)'
    - 'error: (no commands supplied|option -\S+ requires argument|the following required arguments)'
  blame: job
  summary: was given wrong arguments
  advice:
    - 'The program does not know {unknown}.'
    - 'The program needs {missing}.'
    - 'The value of {wrong} was refused.'
    - 'Correct the command line in the batch script, by the program''s --help. An empty shell variable, or a space after a backslash, can drop an argument.'

- name: wrong_configuration
  signs: ['Could not override ''', 'Cannot find primary config', 'In ''\S+'': Could not find', 'Error parsing override|LexerNoViableAlt|mismatched input', '(omegaconf|hydra)\.errors\.(Config|Missing|Interpolation|Override|Validation)', 'yaml\.\w+\.\w+Error', 'validation errors? for ', 'MisconfigurationException', 'configparser\.\w+Error']
  blame: job
  summary: has a fault in its configuration
  advice: ['Correct the key or the file that the message names, in the configuration or in the overrides on the command line.']

- name: permission_denied
  signs: ['Permission denied', 'Read-only file system', 'PermissionError']
  figures: ['(?:denied|system): ''(?P<path>[^'']+)''', '(?P<path>[^\s:]+): Permission denied']
  blame: job
  summary: was refused access to a file
  advice:
    - 'The path is {path}.'
    - 'Check its permissions and its folders'' with ls -ld. Write to a folder of your own, and give a script chmod +x.'

- name: missing_script
  signs: ['can''t open file ''(?P<path>[^'']+)''', 'Fatal error: cannot open file ''(?P<path>[^'']+)''', 'Unable to access jarfile (?P<path>\S+)']
  blame: job
  summary: could not find its script
  advice:
    - 'There is no file {path}.'
    - 'Check the script''s path. A Slurm job starts in the folder that it was submitted from, and a PBS job in your home folder.'

- name: missing_file
  signs:
    - 'No such file or directory: b?''(?P<path>[^'']+)'''
    - '(?:cannot open (?:compressed )?file|[Cc]annot open file|name =) [''"](?P<path>[^''"]+)[''"].*No such file'
    - '(?P<path>[^\s:''"]+)[''"]?[:;] No such file'
    - 'File ''(?P<path>[^'']+)'' does not exist'
    - '(?i)no such file|FileNotFound|NotADirectoryError|cannot open the connection|couldn''t chdir'
    - '(?i)\b(file|directory|folder|path|checkpoint)\b.{0,200}(not exist|n''t exist|not found)'
    - '(?i)(cannot|can''t|could ?n.t|could not|unable to|failed to) (find|open) .{0,40}\b(file|director|folder|script)'
    - '/\S+ (does not exist|not found)'
  blame: job
  summary: could not find a file
  advice:
    - 'There is no {path}.'
    - 'Check the path, and that the compute nodes can see it. A relative path starts from the job''s working folder, and an output''s folder must exist first.'
    - 'It is opened at {place}.'

- name: file_exists
  signs: ['File exists: ''(?P<path>[^'']+)''', 'FileExistsError', '(?i)(file|directory|folder|path).{0,200}already exists']
  blame: job
  summary: found its output already there
  advice:
    - '{path} exists.'
    - 'Remove the old output or choose a new name. If several ranks make one folder, pass exist_ok=True.'

- name: weights_only
  signs: ['Weights only load failed']
  blame: job
  summary: could not load a saved file under PyTorch's safe default
  advice: ['Since PyTorch 2.6, torch.load takes only tensors. If you trust the file, pass weights_only=False.']

- name: damaged_file
  signs: ['PytorchStreamReader failed', 'UnpicklingError', 'Ran out of input', 'BadZipFile|BadGzipFile', '(?i)truncated', 'file signature not found', 'deserializing header', 'UnidentifiedImageError', 'JSONDecodeError', 'Unicode(De|En)codeError', 'EmptyDataError|ParserError', '(?i)corrupt(ed)? (file|data|record)|unexpected end of file\b.*gz', 'Fortran runtime error: (End of file|Bad )', 'NetCDF: (HDF error|Unknown file format)']
  blame: job
  summary: could not read a file
  advice:
    - 'A file is empty, cut short, or not in the format or encoding that the code expects. Check its size and its first bytes, and write or download it again.'
    - 'It is read at {place}.'

- name: script_error
  signs: ['(?P<variable>\w+): unbound variable', 'line \d+: (syntax error|unexpected EOF)', 'Syntax error: ', 'bad substitution', 'Argument list too long']
  blame: job
  summary: has a fault in its shell script
  advice:
    - 'The variable {variable} is not set.'
    - 'Check the script with bash -n or shellcheck.'
    - 'Look at {place}.'
