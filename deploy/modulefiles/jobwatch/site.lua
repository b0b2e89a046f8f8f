-- An Lmod module for a copy of jobwatch on a shared file system. Lay it out like this, with any name for VERSION:
--
--   PREFIX/bin/jobwatch                        the static binary
--   PREFIX/python/jobwatch/                    pip install --target PREFIX/python jobwatch-*.whl
--   PREFIX/jobwatch.yaml                       optional: the mail relay and domain for "jobwatch run"
--   PREFIX/modulefiles/jobwatch/VERSION.lua    this file
--
-- Then: module use PREFIX/modulefiles; module load jobwatch

whatis("Tells you when your training job is being hurt, and why")
help([[
Watch one command:   jobwatch run -- python train.py
From Python:         import jobwatch; run = jobwatch.init()
]])

local prefix = myFileName():match("^(.*)/modulefiles/")
local python = pathJoin(prefix, "python")
local settings = pathJoin(prefix, "jobwatch.yaml")

prepend_path("PATH", pathJoin(prefix, "bin"))
-- The SDK has no dependencies, so one copy serves every Python. It goes last, behind the user's own.
append_path("PYTHONPATH", python)
if isFile(settings) then
	setenv("JOBWATCH_CONFIG", settings)
end
