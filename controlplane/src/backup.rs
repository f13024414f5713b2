//! Backs up a control plane's data while it runs, and restores it while it does not.
//!
//! A backup is a tar file: `backup.json`, the two databases, the files of clicks and the secrets. The manifest has a checksum of each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use carom_engines::random::new_token;
use carom_engines::sqlite::open_reader;
use carom_engines::{Clock, EngineError};
use carom_model::time::timestamp;
use carom_stats::{CLICKS_FOLDER, SQLITE_SCHEMA as STATS, forget_oldest_files, listed_files};
use carom_store::{SQLITE_SCHEMA as STORE, SqliteStore, home_in};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::layout::{STATS_ELSEWHERE, STORE_ELSEWHERE, Secret, control_directory};
use crate::staging::make_staging;

const VERSION: u32 = 2;
const MANIFEST: &str = "backup.json";

/// How many of the newest files of clicks are held open while the stats are copied. A running server soon replaces those.
const HELD_FILES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    created_at: Timestamp,
    /// Each file's xxh3, in hexadecimal.
    files: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] EngineError),
    #[error("there is no store at {}; is --data-dir the control plane's?", .0.display())]
    NoStore(PathBuf),
    #[error("the links are kept in {0}; that database has its own tools for backups")]
    Elsewhere(String),
    #[error("{0}; the backup was written all the same, with the links and no stats")]
    WithoutStats(String),
    #[error("{0}; the older backup is left as it is. Name a new file for one of the links alone")]
    WouldLoseStats(String),
    #[error("not a Carom backup")]
    NotABackup,
    #[error("that file exists and is no backup, so it is left as it is")]
    WouldOverwrite,
    #[error("the backup has format version {0}, and this Carom reads up to {VERSION}: upgrade Carom")]
    Newer(u64),
    #[error("the backup is damaged or cut short, in {0}")]
    Damaged(String),
}

pub struct Restored {
    pub backed_up_at: Timestamp,
    /// Where the data that was there before has been moved.
    pub replaced: Option<PathBuf>,
}

/// Writes the backup, readable only by its owner, and returns its size. `output` is replaced only by a whole one.
pub fn backup(data_dir: &Path, output: &Path) -> Result<u64, BackupError> {
    check_store(data_dir)?;
    // A tar file begins with the name of its first member.
    let mut start = Vec::new();
    File::open(output).and_then(|file| file.take(MANIFEST.len() as u64).read_to_end(&mut start)).unwrap_or_default();
    if !MANIFEST.as_bytes().starts_with(&start) {
        return Err(BackupError::WouldOverwrite);
    }
    // A symbolic link stays, and the file that it leads to is replaced.
    let output = output.canonicalize().or_else(|_| std::path::absolute(output))?;
    let beside = output.parent().unwrap_or(Path::new("/"));
    let staging = private_directory(beside)?;
    let Gathered { manifest, stats_fault } = gather(data_dir, staging.path())?;
    if let Some(fault) = stats_fault.as_ref().filter(|_| !start.is_empty()) {
        return Err(BackupError::WouldLoseStats(fault.clone()));
    }
    let file = pack(&manifest, staging.path(), tempfile::NamedTempFile::new_in(staging.path())?)?;
    file.as_file().sync_all()?;
    let size_bytes = file.persist(&output).map_err(io::Error::from)?.metadata()?.len();
    File::open(beside)?.sync_all()?;
    stats_fault.map_or(Ok(size_bytes), |fault| Err(BackupError::WithoutStats(fault)))
}

/// Writes the backup to a stream. The copies of the databases wait in `data_dir` meanwhile.
pub fn backup_to(data_dir: &Path, output: impl Write) -> Result<(), BackupError> {
    check_store(data_dir)?;
    let staging = private_directory(data_dir)?;
    let Gathered { manifest, stats_fault } = gather(data_dir, staging.path())?;
    pack(&manifest, staging.path(), output)?.flush()?;
    stats_fault.map_or(Ok(()), |fault| Err(BackupError::WithoutStats(fault)))
}

/// The address of the table that has the links, if they are not in the store and therefore in no backup.
pub fn table_of_links(data_dir: &Path) -> Result<Option<String>, BackupError> {
    Ok(home_in(&control_directory(data_dir).join(STORE.file_name))?.map(|home| home.to_string()))
}

fn check_store(data_dir: &Path) -> Result<(), BackupError> {
    let source = control_directory(data_dir);
    if let Some(place) = STORE_ELSEWHERE.read(&source) {
        Err(BackupError::Elsewhere(place))
    } else if !source.join(STORE.file_name).try_exists()? {
        Err(BackupError::NoStore(source.join(STORE.file_name)))
    } else {
        Ok(())
    }
}

struct Gathered {
    manifest: Manifest,
    /// Why empty stats stand in for the real ones, if they do.
    stats_fault: Option<String>,
}

/// Copies all that a backup holds into the directory `staging`.
fn gather(data_dir: &Path, staging: &Path) -> Result<Gathered, BackupError> {
    let source = control_directory(data_dir);
    let created_at = timestamp(Clock::system().second());
    copy_database(&source, staging, STORE.file_name)?;
    let stats = staging.join(STATS.file_name);
    let mut stats_fault = None;
    if STATS_ELSEWHERE.path(&source).exists() {
        fs::copy(STATS_ELSEWHERE.path(&source), STATS_ELSEWHERE.path(staging))?;
        STATS.open(&stats)?;
    } else if let Err(error) = copy_stats(&source, staging).or_else(|_| copy_stats(&source, staging)) {
        stats_fault = Some(format!("{}: {error}", source.join(STATS.file_name).display()));
        discard_stats(staging);
        STATS.open(&stats)?;
    }
    for secret in Secret::ALL.into_iter().filter(|secret| secret.path(data_dir).exists()) {
        secret.write(staging, &secret.read(data_dir)?)?;
    }
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(staging)?.chain(fs::read_dir(staging.join(CLICKS_FOLDER)).into_iter().flatten()) {
        let path = entry?.path();
        if let Some(name) = path.strip_prefix(staging).ok().filter(|_| path.is_file()) {
            files.insert(name.to_string_lossy().into_owned(), checksum(&path)?);
        }
    }
    let manifest = Manifest { version: VERSION, created_at, files };
    fs::write(staging.join(MANIFEST), serde_json::to_vec_pretty(&manifest).map_err(io::Error::from)?)?;
    Ok(Gathered { manifest, stats_fault })
}

/// `VACUUM INTO` is one read transaction, so writers do not wait for it.
fn copy_database(source: &Path, staging: &Path, name: &str) -> Result<usize, EngineError> {
    Ok(open_reader(&source.join(name))?.execute("VACUUM INTO ?", [staging.join(name).to_string_lossy()])?)
}

/// Copies the database of the stats, and the files of clicks that the copy lists.
fn copy_stats(source: &Path, staging: &Path) -> Result<(), BackupError> {
    discard_stats(staging);
    let open = |name: &str| File::open(source.join(CLICKS_FOLDER).join(name));
    // Stats of the first version list no files.
    let listed = listed_files(&open_reader(&source.join(STATS.file_name))?).unwrap_or_default();
    let newest = listed.into_iter().rev().take(HELD_FILES);
    let mut held: BTreeMap<_, _> =
        newest.filter_map(|name| Some((open(&name).ok()?, name))).map(|(file, name)| (name, file)).collect();
    copy_database(source, staging, STATS.file_name)?;
    let (copy, mut expired) = (STATS.open(&staging.join(STATS.file_name))?, 0);
    for (place, name) in listed_files(&copy)?.iter().enumerate() {
        match held.remove(name).map_or_else(|| open(name), Ok) {
            Ok(mut file) => _ = io::copy(&mut file, &mut create(staging, &format!("{CLICKS_FOLDER}/{name}"))?)?,
            // The oldest have run out of their retention meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound && place == expired && !held.is_empty() => {
                expired += 1
            }
            Err(error) => return Err(EngineError::at(name, error).into()),
        }
    }
    Ok(forget_oldest_files(&copy, expired)?)
}

fn discard_stats(staging: &Path) {
    let _ = (fs::remove_file(staging.join(STATS.file_name)), fs::remove_dir_all(staging.join(CLICKS_FOLDER)));
}

fn create(directory: &Path, name: &str) -> io::Result<File> {
    let path = directory.join(name);
    fs::create_dir_all(path.with_file_name(""))?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn is_file_of_clicks(name: &str) -> bool {
    let stem = name.strip_prefix(CLICKS_FOLDER).and_then(|rest| rest.strip_prefix('/')?.strip_suffix(".parquet"));
    stem.is_some_and(|stem| stem.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'))
}

fn pack<W: Write>(manifest: &Manifest, staging: &Path, output: W) -> io::Result<W> {
    let mut archive = tar::Builder::new(output);
    for name in [MANIFEST].into_iter().chain(manifest.files.keys().map(String::as_str)) {
        archive.append_path_with_name(staging.join(name), name)?;
    }
    archive.into_inner()
}

/// Nothing in `data_dir` changes unless the whole backup is good. The caller sees to it that no server uses it.
pub fn restore(input: &Path, data_dir: &Path) -> Result<Restored, BackupError> {
    restore_from(File::open(input)?, data_dir)
}

/// As [`restore`], from a stream.
pub fn restore_from(input: impl Read, data_dir: &Path) -> Result<Restored, BackupError> {
    restore_with(input, data_dir, |_| Ok(()))
}

/// As [`restore_from`], for a copy beside the original. It gets new secrets, and calls nobody that the original calls.
pub fn restore_for_staging(input: impl Read, data_dir: &Path) -> Result<Restored, BackupError> {
    restore_with(input, data_dir, |directory| {
        Secret::ALL.into_iter().try_for_each(|secret| secret.write(directory, &new_token()))?;
        let detach = async { make_staging(&SqliteStore::open(directory, Clock::system().now()).await?).await };
        Ok(tokio::runtime::Runtime::new()?.block_on(detach)?)
    })
}

/// `adapt` gets the folder of the unpacked files, before they take the place of the present ones.
fn restore_with(
    input: impl Read,
    data_dir: &Path,
    adapt: impl FnOnce(&Path) -> Result<(), BackupError>,
) -> Result<Restored, BackupError> {
    let staging = private_directory(data_dir)?;
    let manifest = unpack(input, staging.path())?;
    let target = control_directory(data_dir);
    let (store_file, now) = (STORE.file_name, Clock::system().now());
    STATS.open(&staging.path().join(STATS.file_name))?;
    carom_store::prepare_restored(&staging.path().join(store_file), &target.join(store_file), now.as_millisecond())?;
    adapt(staging.path())?;

    let replaced = target.exists().then(|| data_dir.join(format!("control-before-restore-{}", now.as_millisecond())));
    if let Some(replaced) = &replaced {
        fs::rename(&target, replaced)?;
    }
    for secret in Secret::ALL.into_iter().filter(|secret| secret.path(staging.path()).exists()) {
        if let Some(replaced) = replaced.as_ref().filter(|_| secret.path(data_dir).exists()) {
            fs::rename(secret.path(data_dir), secret.path(replaced))?;
        }
        fs::rename(secret.path(staging.path()), secret.path(data_dir))?;
    }
    File::open(staging.path())?.sync_all()?;
    fs::rename(staging.keep(), &target)?;
    File::open(data_dir)?.sync_all()?;
    Ok(Restored { backed_up_at: manifest.created_at, replaced })
}

fn unpack(input: impl Read, directory: &Path) -> Result<Manifest, BackupError> {
    let mut archive = tar::Archive::new(input);
    let mut entries = archive.entries()?;
    let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest: serde_json::Value = serde_json::from_reader(first.ok_or(BackupError::NotABackup)?.take(32 << 20))
        .map_err(|_| BackupError::Damaged(MANIFEST.into()))?;
    if let Some(version) = manifest["version"].as_u64().filter(|&version| version > VERSION.into()) {
        return Err(BackupError::Newer(version));
    }
    let manifest: Manifest = serde_json::from_value(manifest).map_err(|_| BackupError::Damaged(MANIFEST.into()))?;

    // Files are written only under names that Carom itself gives.
    let databases = [STORE.file_name, STATS.file_name];
    let known = || {
        let fixed = databases.into_iter().chain(Secret::ALL.map(Secret::file_name)).chain([STATS_ELSEWHERE.file_name]);
        fixed
            .map(|name| name as &str)
            .chain(manifest.files.keys().map(String::as_str).filter(|name| is_file_of_clicks(name)))
    };
    for mut entry in entries.map_while(Result::ok) {
        if let Some(name) = known().find(|name| *entry.path_bytes() == *name.as_bytes()) {
            let mut file = create(directory, name)?;
            io::copy(&mut entry, &mut file)?;
            file.sync_all()?;
        }
    }
    for name in known().filter(|name| databases.contains(name) || manifest.files.contains_key(*name)) {
        if !checksum(&directory.join(name)).is_ok_and(|sum| Some(&sum) == manifest.files.get(name)) {
            return Err(BackupError::Damaged(name.into()));
        }
    }
    Ok(manifest)
}

fn private_directory(parent: &Path) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(".carom-backup-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn checksum(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, xxhash_rust::xxh3::Xxh3::new(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(format!("{:016x}", hasher.digest())),
            read_bytes => hasher.update(&buffer[..read_bytes]),
        }
    }
}
