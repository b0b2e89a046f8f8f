"""A PBS hook for jobwatch, for the events execjob_launch and execjob_end.

It leaves one small file for the node's agent and talks to nothing. It accepts the event whatever happens.
"""

import os
import threading

import pbs

SPOOL = os.environ.get("JOBWATCH_HOOK_SPOOL", "/run/jobwatch-hooks")
MAX_FILES = 4096
MAX_SECONDS = 2


def describe(event):
    job = event.job
    starting = event.type == pbs.EXECJOB_LAUNCH
    project = str(job.project or "").replace("_pbs_project_default", "")
    return {
        "version": 1,
        "event": "start" if starting else "end",
        "job": job.id,
        "attempt": max(int(job.run_count or 1) - 1, 0),
        # The cgroups hook has put the UUIDs of the job's GPUs here.
        "gpus": event.env.get("CUDA_VISIBLE_DEVICES", "").replace("\\", "") if starting else "",
        "user": job.euser or "",
        "account": project or job.Account_Name or "",
    }


def write(record):
    try:
        os.makedirs(SPOOL, mode=0o700, exist_ok=True)
        names = os.listdir(SPOOL)
        name = "{job}.{attempt}.{event}".format(**record).replace("/", "_")
        # A job launches many tasks, and with no agent nothing clears the folder.
        if name in names or len(names) >= MAX_FILES:
            return
        hidden = os.path.join(SPOOL, "." + name)
        with open(hidden, "w", encoding="utf-8") as file:
            for key, value in record.items():
                file.write("{}={}\n".format(key, " ".join(str(value).split())[:2048]))
        os.rename(hidden, os.path.join(SPOOL, name))
    except Exception:
        pass


try:
    writer = threading.Thread(target=write, args=(describe(pbs.event()),), daemon=True)
    writer.start()
    writer.join(MAX_SECONDS)
except Exception:
    pass
pbs.event().accept()
