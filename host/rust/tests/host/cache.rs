//! A process compiles a component once, so each use of the cache here is a process of its own.
#![cfg(unix)]

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use onceguard::{Call, Guard, MemoryLedger};

use crate::support::{SCRIPTED_GUEST, World, assemble, charge, child, child_argument};

fn only_entry(folder: &Path) -> PathBuf {
    let entries: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries[0].clone()
}

#[test]
fn the_cache_is_private_reused_and_never_trusted_when_damaged() {
    if let Some(folder) = child_argument() {
        let builder = Guard::builder(MemoryLedger::new()).component(assemble(SCRIPTED_GUEST));
        let builder = builder.cache_folder(Some(folder)).on_warning(|warning| eprintln!("{warning}"));
        return assert_eq!(builder.build().unwrap().settings().policy_digest, "none");
    }
    let warnings = |folder: &Path| {
        let output = child(folder).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let start = |folder: &Path| assert_eq!(warnings(folder), "");
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().join("cache");

    let racing: Vec<_> = (0..4).map(|_| child(&folder).spawn().unwrap()).collect();
    assert!(racing.into_iter().all(|mut child| child.wait().unwrap().success()));
    let entry = only_entry(&folder);
    let (good, inode) = (fs::read(&entry).unwrap(), entry.metadata().unwrap().ino());
    assert_eq!([&folder, &entry].map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o600]);
    start(&folder);
    assert_eq!(entry.metadata().unwrap().ino(), inode, "a good entry is used, not replaced");

    let mut flipped = good.clone();
    flipped[good.len() / 3] ^= 1;
    for damaged in [&flipped[..], &good[..good.len() / 2], b"", b"not code"] {
        fs::write(&entry, damaged).unwrap();
        let inode = entry.metadata().unwrap().ino();
        start(&folder);
        assert_ne!(only_entry(&folder).metadata().unwrap().ino(), inode, "a damaged entry is replaced");
    }

    fs::set_permissions(&entry, fs::Permissions::from_mode(0o666)).unwrap();
    start(&folder);
    assert_eq!(entry.metadata().unwrap().mode() & 0o777, 0o600, "code that others could write is replaced");

    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    // The first cannot be made, even by root.
    for (folder, reason) in [(entry.join("cache"), "Not a directory"), (folder, "chmod go-w")] {
        let warning = warnings(&folder);
        assert!(
            [folder.to_str().unwrap(), reason, "ONCEGUARD_CACHE"].iter().all(|it| warning.contains(it)),
            "{warning}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_busy_built_in_guard_moves_to_optimised_code_which_the_next_process_starts_on() {
    let code_in_use = || -> BTreeSet<String> {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        maps.split_whitespace().filter(|word| word.ends_with(".cwasm")).map(str::to_owned).collect()
    };
    if let Some(folder) = child_argument() {
        let is_first = !folder.exists();
        let world = World::with(Guard::builder(MemoryLedger::new()).cache_folder(Some(folder)), "version = 1");
        let first_code = code_in_use();
        let mut writes = 0;
        while is_first && !code_in_use().is_disjoint(&first_code) {
            writes += 1;
            let args = charge().args.replace("500", &writes.to_string());
            assert!(world.call(Call { args, ..charge() }).code == "ok" && writes < 6000);
            // Past the thousandth hook, this only waits for the compiler.
            std::thread::sleep(Duration::from_millis(if writes > 400 { 100 } else { 0 }));
        }
        assert_eq!((world.service.charges(), code_in_use().len()), (writes, 1));
        return eprintln!("{:?}", code_in_use());
    }
    let temporary = tempfile::tempdir().unwrap();
    let [ended_on, started_on] = [(); 2].map(|()| child(&temporary.path().join("cache")).output().unwrap());
    assert!(ended_on.status.success() && started_on.status.success(), "{ended_on:?} {started_on:?}");
    assert_eq!(ended_on.stderr, started_on.stderr);
}
