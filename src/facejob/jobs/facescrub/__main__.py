from facejob.jobs.common.contract import run_job
from facejob.jobs.facescrub.definition import JOB
from facejob.jobs.facescrub.experiment import main

if __name__ == "__main__":
    run_job(JOB, main)
