//! Snapshots of code in real pods, submitted by someone with the edit role.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

const SCRIPT: &str = "mes données/run it.sh";

fn write_script(user: &User, version: &str) {
    let body =
        "trap 'exit 1' TERM; [ -e .env ] && echo leaked; [ -e big ] && md5sum big && exit; while :; do sleep 0.2; done";
    user.write(SCRIPT, format!("#!/bin/sh\necho {version} with $WORLD_SIZE\n{body}\n"));
    std::fs::set_permissions(user.folder.join(SCRIPT), PermissionsExt::from_mode(0o700)).unwrap();
}

fn prints(user: &User, job: &str, words: &str) -> String {
    eventually(words, || Some(user.feed(&format!("logs {job}"), "").1).filter(|log| log.contains(words)))
}

#[test]
#[ignore = "needs root"]
fn each_job_runs_its_own_snapshot_also_after_a_resize_and_the_snapshot_goes_with_it() {
    let mut stage =
        Stage::alone(&["--kubelet", "--object-store", "--daemon-image", env!("CARGO_BIN_EXE_bellows")], &[]);
    let ([_, user], cluster) = (stage.users(), stage.cluster.clone());
    let project = json!({"image": cluster.info["image"], "runtime": "Gang", "gpus": 1});
    let submit = |name: &str| user.run(&format!("submit {name} -- './{SCRIPT}'"));
    user.write(".bellows.yaml", project.to_string());
    user.write(".env", "TOKEN=x");

    // A daemon that does not know its image has the trainer's own image unpack the code.
    write_script(&user, "first");
    submit("one");
    prints(&user, "one", "first with 1");
    stage.add_flags([format!("--transfer-image={}", text(&cluster.info["daemon_image"]))]);
    write_script(&user, "second");
    submit("two");
    prints(&user, "two", "second with 1");
    write_script(&user, "third");
    for (job, version) in [("one", "first"), ("two", "second")] {
        stage.edit(job, json!({"trainers": {"min": 2, "max": 2}}));
        let log = prints(&user, job, &format!("[trainer-1] {version} with 2"));
        assert!(!log.contains("third") && !log.contains("leaked"), "{log}");
    }

    assert_eq!(user.feed("exec two --trainer 1 -i -- sh -c 'head -1; pwd; exit 3'", "in\n").1, "in\n/workdir\n");
    assert_eq!(user.feed("exec two -- sh -c 'exit 3'", "").0, 3);
    let mut shell = user.start_in_terminal("exec two", &[]);
    shell.press("tty; ls; exit\n");
    ["/dev/pts/", "mes donn"].into_iter().for_each(|words| shell.prints(words));
    assert_eq!(shell.exit_code(), 0);
    stage.user_with_role("view").fails("exec two -- true", "not permitted");
    user.run("delete one two");

    // Several ConfigMaps, and then too much for those.
    cluster.rclone(&["mkdir", ":s3:code"]);
    let keys: Value = cluster.s3_keys().into_iter().collect();
    cluster.post(&stage.path("secrets"), &json!({"metadata": {"name": "keys"}, "stringData": keys}));
    let store = json!({"url": "s3://code/mine", "endpoint": cluster.s3("endpoint"), "secretName": "keys"});
    user.write(".bellows.yaml", project.with("codeStore", store).to_string());
    let mut random = fastrand::Rng::with_seed(1);
    for (job, mebibytes, is_in_s3) in [("parts", 9, false), ("large", 11, true)] {
        user.write("big", Vec::from_iter((0..mebibytes << 17).flat_map(|_| random.u64(..).to_le_bytes())));
        let sum = std::process::Command::new("md5sum").arg("big").current_dir(&user.folder).output().unwrap().stdout;
        submit(job);
        assert_eq!(cluster.rclone(&["lsf", "-R", "--files-only", ":s3:code"]).is_empty(), !is_in_s3);
        // Here, pods know the store by another address.
        let reach = |address| is_in_s3.then(|| stage.edit(job, json!({"code": {"endpoint": cluster.s3(address)}})));
        reach("endpoint_for_pods");
        user.run(&format!("wait {job} --timeout 3m"));
        prints(&user, job, &String::from_utf8(sum).unwrap());
        reach("endpoint");
        user.run(&format!("delete {job}"));
    }
    assert_eq!(cluster.rclone(&["lsf", "-R", "--files-only", ":s3:code"]), "");
    let parts = || cluster.list(&stage.path("configmaps?labelSelector=bellows.dev/code"));
    eventually("the snapshots to go", || parts().is_empty().then_some(()));
}
