"""The process of a job. Its arguments are the job's id and the descriptor of its lock."""

import os
import sys

if __name__ == "__main__":
    # Before the slow imports, so that the starter returns at once. The orphan has no terminal and can gain none.
    if pid := os.fork():
        os.write(int(sys.argv[2]), str(pid).encode())
        os._exit(0)
    os.set_inheritable(int(sys.argv[2]), False)

    from ivralo.runtime.tracebacks import explain

    try:
        from ivralo.actors.jobs.runner import run_job

        run_job(sys.argv[1])
    except Exception as error:
        # The job's status could not be saved, so the traceback that this writes is the only trace.
        sys.exit(explain(error))
