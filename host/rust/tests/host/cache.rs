//! A process compiles a component once, so each use of the cache here is a process of its own.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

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
    let entries = |folder: &Path| -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "cwasm")).collect()
    };
    let is_mapped = |path: &PathBuf| fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap());
    if let Some(folder) = child_argument() {
        let is_first = entries(&folder).is_empty();
        let world = World::with(Guard::builder(MemoryLedger::new()).cache_folder(Some(folder.clone())), "version = 1");
        let quick_or_optimised = entries(&folder).into_iter().filter(is_mapped).count();
        assert_eq!((quick_or_optimised, entries(&folder).len()), (1, if is_first { 1 } else { 2 }));
        let write =
            |number: u32| world.call(Call { args: charge().args.replace("500", &number.to_string()), ..charge() });
        (0..400).for_each(|number| assert_eq!(write(number).code, "ok"));
        let mut tries = 0..3000;
        while is_first && entries(&folder).into_iter().filter(is_mapped).count() < 2 && tries.next().is_some() {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        (400..410).for_each(|number| assert_eq!(write(number).code, "ok"));
        assert_eq!(world.service.requests(), 410);
        return assert_eq!(entries(&folder).into_iter().filter(is_mapped).count(), if is_first { 2 } else { 1 });
    }
    let folder = tempfile::tempdir().unwrap();
    assert!((0..2).all(|_| child(folder.path()).status().unwrap().success()));
}
