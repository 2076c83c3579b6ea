//! A real `mpirun` on a real kubelet, in images that have no SSH.

use crate::harness::*;

/// Adds up the ranks' numbers from 1 until `/shared/JOB.finish` exists, or until SIGTERM. After that it takes longer to
/// save than `mpirun` would have given it.
const ALL_REDUCE: &str = r#"
import os, signal, threading, time
from mpi4py import MPI
world, job, told = MPI.COMM_WORLD, os.environ["BELLOWS_JOB"], threading.Event()
signal.signal(signal.SIGTERM, lambda *_: told.set())
def write(kind, line):
    if world.rank == 0:
        with open(f"/shared/{job}.{kind}", "a") as file:
            print(line, file=file)
# MPICH gives every rank the launcher's variables, so only the parent knows which trainer this is.
index = open(f"/proc/{os.getppid()}/environ").read().split("BELLOWS_INDEX=")[1].split("\0")[0]
total, trainers = world.allreduce(world.rank + 1), world.allgather(index)
write("sums", f"{total} from trainers {' '.join(trainers)}")
while not world.allreduce(told.is_set() or os.path.exists(f"/shared/{job}.finish"), op=MPI.LOR):
    if world.rank == world.size - 1 and os.path.exists(f"/shared/{job}.crash"):
        os.remove(f"/shared/{job}.crash")
        print("bad batch", flush=True)
        os._exit(3)
    time.sleep(0.2)
if world.allreduce(told.is_set(), op=MPI.LOR):
    time.sleep(3)
    write("stops", f"{world.allreduce(int(told.is_set()))} of {world.size}")
"#;
const PROGRAM: &str = "python /shared/sum.py";

fn training(flags: &[&str]) -> Training {
    let training = Training::with_mpi(&[flags, &[UNMEASURED]].concat());
    training.write("sum.py", ALL_REDUCE);
    training
}

impl Training {
    fn mpi_job(&self, name: &str, mpi: &str, command: &[&str]) -> Value {
        self.job(name, "MPI", 2, 2, command).with_pod("containers/0/image", self.mpi_image(mpi)).with_gpus(0)
    }

    /// Waits for the job's `count`-th all-reduce.
    fn sum(&self, job: &str, count: usize) -> String {
        eventually(&format!("sum {count} of {job}"), || {
            let status = self.stage.status(job);
            assert_ne!(status["phase"], "Failed", "{status}");
            self.lines(&format!("{job}.sums")).into_iter().nth(count - 1)
        })
    }

    fn finish(&self, job: &str) -> Value {
        self.write(&format!("{job}.finish"), "");
        self.stage.reaches(job, "Succeeded")
    }

    fn has_group(&self, job: &str, is_formed: bool) -> Value {
        self.stage.wait_for(job, "a verdict on its ranks", |status| status["supervisor"]["groupFormed"] == is_formed)
    }

    /// Each job goes from 2 trainers to 3 and back, without losing its first pods or cutting a rank's last words short.
    fn resizes(&self, jobs: &[Value]) {
        let names: Vec<String> = jobs.iter().map(|job| name(&self.stage.submit(job.clone())).to_owned()).collect();
        let sums = ["3 from trainers 0 1", "6 from trainers 0 1 2", "3 from trainers 0 1"];
        let mut first_pods = Vec::new();
        for (count, (size, sum)) in (1..).zip([2, 3, 2].into_iter().zip(sums)) {
            names.iter().for_each(|job| self.resize(job, size));
            names.iter().for_each(|job| assert_eq!(self.sum(job, count), sum, "{job}"));
            first_pods.extend(names.iter().filter(|_| count == 1).map(|job| self.stage.pod_uids(job)));
        }
        for (job, first_pods) in names.iter().zip(first_pods) {
            eventually("the third trainer to go", || (self.stage.pod_uids(job) == first_pods).then_some(()));
            self.has_group(job, true);
            assert_eq!(self.lines(&format!("{job}.stops")), ["2 of 2", "3 of 3"], "{job}");
            self.write(&format!("{job}.finish"), "");
        }
        for job in &names {
            let status = self.finish(job);
            assert_eq!(json!([history(&status), status["restarts"], status["interruptions"]]), json!([[3, 2], 0, 0]));
            assert_eq!(status["supervisor"], json!({"groupFormed": true}));
            eventually("its idle trainers to go", || (self.stage.pods(job).len() == 1).then_some(()));
        }
    }
}

/// Moves the command to a leader role, and leaves the trainers none.
fn with_launcher(job: Value) -> Value {
    let launcher = json!({"name": "launcher", "leader": true, "template": job["spec"]["trainers"]["template"]});
    job.with("spec/roles", json!([launcher])).with_pod("containers/0/command", Value::Null)
}

fn locked_down(job: Value) -> Value {
    let context = json!({"runAsUser": 1234, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    job.with_pod("containers/0/securityContext", context).with("spec/isolated", true)
}

#[test]
#[ignore = "needs root"]
fn an_all_reduce_follows_the_size_under_open_mpi_4_and_5() {
    let training = training(&["--restart-limit=0"]);
    let script = format!("mpirun --hostfile /etc/mpi/hostfile {PROGRAM} | cat; echo done >> /shared/five.ends");
    training.resizes(&[
        training.mpi_job("four", "openmpi-4", &["mpirun", "python", "/shared/sum.py"]),
        with_launcher(locked_down(training.mpi_job("five", "openmpi-5", &["sh", "-c", &script]))),
    ]);
    assert_eq!(training.lines("five.ends"), ["done"], "a script that is stopped goes no further");
}

#[test]
#[ignore = "needs root"]
fn an_evicted_trainer_is_neither_a_failure_nor_the_end_and_a_crashed_rank_counts_once() {
    let mut training = training(&["--restart-limit=1"]);
    let job = with_launcher(training.mpi_job("a", "openmpi-4", &["mpirun", "python", "/shared/sum.py"]))
        .with_pod("containers/0/command", ["sh", "-c", "sleep 1; echo $BELLOWS_INDEX >> /shared/setups"])
        .with_pod("containers/0/env", json!([{"name": "BELLOWS_MPI_SLOTS", "value": "2"}]));
    training.stage.submit(job);
    assert_eq!((training.sum("a", 1), training.lines("setups").len()), ("10 from trainers 0 0 1 1".into(), 2));

    // The ranks save and exit 0, and so does mpirun, while no daemon is there to stop the launcher.
    training.stage.reaches("a", "Running");
    training.stage.daemon = None;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a-trainer-1"}});
    training.stage.cluster.post(&training.stage.path("pods/a-trainer-1/eviction"), &eviction);
    eventually("the launcher's exit", || training.log("a-launcher-0").contains("exited with code 143").then_some(()));
    assert_eq!(training.lines("a.stops"), ["2 of 4"]);
    training.stage.start_daemon();
    training.sum("a", 2);
    assert_eq!(training.stage.status("a")["restarts"], 0);

    training.write("a.crash", "");
    assert_eq!(training.sum("a", 3), "10 from trainers 0 0 1 1");
    let status = training.finish("a");
    assert_eq!(json!([status["restarts"], status["lastFailure"]["exitCode"]]), json!([1, 3]));
    assert_mentions(&status["lastFailure"]["logTail"], "bad batch");
}

/// These take too long for `scripts/test`. `scripts/launchers` runs them.
mod matrix {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn each_open_mpi_is_resized_with_and_without_a_launcher_and_with_named_hosts() {
        let training = training(&["--restart-limit=0"]);
        let named = format!("mpiexec --host `cut -d' ' -f1 /etc/mpi/hostfile | tr '\\n' ,` {PROGRAM}");
        training.resizes(&[
            with_launcher(locked_down(training.mpi_job("four", "openmpi-4", &["sh", "-c", &named]))),
            training.mpi_job("five", "openmpi-5", &["sh", "-c", &named]),
        ]);
        let in_shell = format!("{PROGRAM}; true");
        let command = "mpirun -np $(BELLOWS_MPI_RANKS) --bind-to none --map-by slot -x PATH --mca pml ob1 sh -c";
        let command: Vec<_> = command.split(' ').chain([&*in_shell]).collect();
        training.resizes(&[training.mpi_job("counted", "openmpi-5", &command)]);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_job_whose_supervisor_cannot_be_had_says_why_and_never_runs() {
        let mut training = training(&[]);
        let job = training.mpi_job("unpulled", "openmpi-4", &["mpirun", "true"]);
        let stage = &mut training.stage;
        stage.daemon = Some(Daemon::spawn(&stage.cluster, &["--transfer-image", "bellows.invalid/none:1"]));
        stage.submit(job.clone());
        assert_mentions(&stage.says("unpulled", "ImagePullFailed")["message"], "bellows.invalid/none:1");
        stays(json!("Creating"), || stage.status("unpulled")["phase"].take());

        stage.add_policy("pods", "!has(object.spec.initContainers)", "no init containers");
        let job = job.with("metadata/name", "refused");
        let pod = json!({"metadata": {"name": "trial"}, "spec": pod_spec(0)})
            .with("spec/initContainers", json!([{"name": "init", "image": "example.com/x"}]));
        eventually("the policy to apply", || stage.cluster.request("POST", &stage.path("pods?dryRun=All"), &pod).err());
        stage.submit(job.with_pod("terminationGracePeriodSeconds", 1));
        let status = stage.says("refused", "SetupFailed");
        assert_mentions(&status["message"], "no init containers");
        assert_eq!((text(&status["phase"]), stage.pods("refused").len()), ("Pending", 0));
    }

    #[test]
    #[ignore = "needs root"]
    fn mpich_is_resized() {
        let training = training(&["--restart-limit=0"]);
        let job = |name| training.mpi_job(name, "mpich", &["mpiexec", "python", "/shared/sum.py"]);
        training.resizes(&[job("alone"), with_launcher(job("led"))]);
    }

    #[test]
    #[ignore = "needs root"]
    fn trainers_that_share_the_hosts_network_each_get_their_own_ranks() {
        let training = training(&["--restart-limit=0"]);
        // Open MPI 5 mixes up trainers that have one host name, as all on this one node do.
        let job = |name| {
            training.mpi_job(name, "openmpi-4", &["mpirun", "python", "/shared/sum.py"]).with_pod("hostNetwork", true)
        };
        training.resizes(&[job("alone"), with_launcher(job("led"))]);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_job_whose_ranks_leave_slots_idle_says_so_and_stops_growing() {
        let training = training(&["--restart-limit=0"]);
        let stage = &training.stage;
        stage.submit(training.mpi_job("fixed", "openmpi-4", &["mpirun", "-np", "2", "python", "/shared/sum.py"]));
        let local = ["mpirun", "--host", "localhost:2", "python", "/shared/sum.py"];
        let no_hosts = json!([{"name": "PRTE_MCA_prte_default_hostfile", "value": "/dev/null"}]);
        stage.submit(training.mpi_job("local", "openmpi-5", &local).with_pod("containers/0/env", no_hosts));
        let waiting = with_launcher(training.mpi_job("waiting", "openmpi-4", &["mpirun", "true"]));
        stage.submit(waiting.with_pod("containers/0/command", ["sleep", "999"]));
        training.has_group("fixed", true);
        training.resize("fixed", 3);
        assert_eq!(
            [training.sum("fixed", 2), training.sum("local", 1)],
            ["3 from trainers 0 1", "3 from trainers 0 0"]
        );
        for job in ["fixed", "local", "waiting"] {
            assert_mentions(&stage.says(job, "GroupNotFormed")["message"], "slots have no rank");
        }
        assert!(training.log("waiting-launcher-0").contains("waiting for waiting-trainer-0."));
        stage.edit("fixed", json!({"trainers": {"max": 4}}));
        stays(3, || stage.pods("fixed").len());
        training.resize("fixed", 2);
        training.has_group("fixed", true);
    }
}
