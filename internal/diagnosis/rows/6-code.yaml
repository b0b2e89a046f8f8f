# Faults in the job's own code, by their kind, and at the end what is left.

- name: syntax_error
  signs: ['(?m)^(SyntaxError|IndentationError|TabError)', 'Error: unexpected ', 'ParseError|LoadError: syntax']
  blame: job
  summary: has a syntax error
  advice:
    - 'Correct the syntax at {place}.'
    - 'If the file runs elsewhere, the job has an older interpreter: load the right module or environment in the batch script.'

- name: undefined_name
  signs:
    - 'name ''(?P<name>\w+)'' is not defined'
    - '(?:UnboundLocal|Name)Error.* variable ''(?P<name>\w+)'''
    - 'object ''(?P<name>[\w.]+)'' not found'
    - 'could not find function "(?P<name>[^"]+)"'
    - 'UndefVarError: `?(?P<name>\w+)'
    - 'Un(?:defined|recognized) (?:function|variable)[^'']*''(?P<name>\w+)'
  blame: job
  summary: used a name that is not defined
  general: true
  advice:
    - '{name} is not defined where it is used.'
    - 'Check the spelling, and define or import it on every path that leads there.'
    - &look 'Look at {place}.'

- name: wrong_call
  signs: ['unexpected keyword argument ''(?P<name>\w+)''', 'missing \d+ required \S+ argument', 'takes .*arguments? (but|\()', 'multiple values for', 'MethodError: no method', 'unused arguments? \(', '(Not enough|Too many) input arguments']
  blame: job
  summary: called a function with the wrong arguments
  advice:
    - 'The function does not take {name}.'
    - 'Compare the call with the function''s signature. If the function is a package''s, the installed version may not be the one that the code was written for.'
    - *look

- name: missing_key
  signs: ['KeyError: key (?P<key>.{1,80}) not found', '(?m)^KeyError: (?P<key>.{1,80}$)?', 'undefined columns selected']
  blame: job
  summary: looked up a key that is not there
  general: true
  advice:
    - 'The key is {key}.'
    - 'Print the keys or columns that exist, and check the data, the configuration or the environment variable that should give it.'
    - *look

- name: none_value
  signs: ['''NoneType''|not NoneType']
  blame: job
  summary: used a value that is None
  general: true
  advice: ['Find where the value should have been set: an option that was not given, a file that did not load, or a function that returns nothing.', *look]

- name: missing_attribute
  signs: ['''(?P<type>[\w.]+)''(?: object)? has no attribute ''(?P<name>\w+)''']
  blame: job
  summary: used an attribute that an object lacks
  general: true
  advice:
    - 'A {type} has no {name}.'
    - 'Check the spelling, that the object is of the type that you expect, and the version of its package.'
    - *look

- name: index_out_of_range
  signs: ['IndexError|BoundsError|OutOfBoundsException|out_of_range', '(?i)(index|subscript).* out of (range|bounds)', 'Index (exceeds|in position)', '(above upper|below lower) bound']
  blame: job
  summary: used an index that is out of range
  general: true
  advice: ['Compare the index with the length of what it indexes, which may be empty or shorter than the code assumes.', *look]

- name: division_by_zero
  signs: ['ZeroDivisionError|DivideError']
  blame: job
  summary: divided by zero
  general: true
  advice: ['The divisor is often the length of something empty, such as a data set that is smaller than one batch.', *look]

- name: assertion
  signs: ['AssertionError', 'Assertion .*failed', 'Check failed: ']
  blame: job
  summary: failed an assertion
  general: true
  advice: ['Read the condition that was asserted, and correct the input or the setting that breaks it.', *look]

- name: not_a_number
  signs: ['(?:invalid literal for \w+\(\) with base \d+|could not convert string to float): (?P<text>.{1,80})']
  blame: job
  summary: read text that is not the number that it expected
  general: true
  advice:
    - 'The text is {text}.'
    - 'Check the type of the option or the column, and the data for headers and empty cells.'
    - *look

- name: wrong_type
  signs: ['\ATypeError']
  blame: job
  summary: used a value of the wrong type
  general: true
  advice: ['Print the types of the values in the failing line, and correct the one that is not what the code expects.', *look]

- name: wrong_value
  signs: ['\AValueError']
  blame: job
  summary: passed a value that was refused
  general: true
  advice: ['Correct the value that the message describes, in the data, the options or the code.', *look]

- name: mpi_abort
  signs: ['(?i)MPI.ABORT', 'error (occurred )?in (P?MPI|internal)_']
  blame: job
  summary: was aborted by one of its MPI ranks
  general: true
  advice: ['It was rank {rank}.', 'The reason is in the lines before the abort, or in the program''s own output file.']

- name: aborted
  signs: ['Aborted|SIGABRT', '(?i)signal:? 6\b', 'Abort trap|terminate called|what\(\):', 'exit code 134\b']
  blame: job
  summary: aborted in native code
  general: true
  advice: ['Native code gave up, on a failed check or an exception that nothing caught. Its reason is in the lines just before the abort, and gdb shows the place.']

- name: signal
  class: signal
  blame: unknown
  summary: was ended by a signal
  general: true
  advice: ['Find out who sent the signal: the scheduler''s record of the job and the lines before it may say.']

- name: failed
  class: failed
  blame: unknown
  summary: failed
  general: true
  advice:
    - 'It exited with code {exit_code}.'
    - 'No error was recognised. Read the end of its standard error, and any log file that the program writes itself.'

- name: error
  blame: job
  summary: stopped with an error
  general: true
  advice: ['Mend what the message names, and try a short run before you submit it again.', *look]
