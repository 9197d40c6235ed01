from facejob.jobs.common.contract import run_job
from facejob.jobs.face_eval.definition import JOB
from facejob.jobs.face_eval.experiment import main

if __name__ == "__main__":
    run_job(JOB, main)
