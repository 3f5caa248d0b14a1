//! Changes that an operator makes to a disk from outside the process. Each is durable at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::MemoryFs;
use super::inode::Inode;
use super::names::Entry;

/// A copy of a whole disk at one instant.
#[derive(Clone)]
pub struct Image(BTreeMap<PathBuf, (Entry, Vec<u8>)>);

impl Image {
    /// Each file's path and content, sorted.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        let files = self.0.iter().filter(|(_, (entry, _))| matches!(entry, Entry::File(_)));
        files.map(|(path, (_, bytes))| (path.as_path(), bytes.as_slice()))
    }
}

/// How files are put back from an [`Image`].
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum PutBack {
    /// As `rm -r` and then `cp -r`: every file has a new id.
    AsNew,
    /// As `cp -r` alone: a file that is still there keeps its id, and later files stay.
    InPlace,
    /// As the rollback of a volume: every file has the id that it had, and later files go.
    Exactly,
}

impl MemoryFs {
    /// Copies the disk as a process sees it.
    pub fn image(&self) -> Image {
        let disk = self.disk();
        let copy = |(path, entry): (&PathBuf, Entry)| {
            let inode = disk.inodes.get(&entry.id());
            (path.clone(), (entry, inode.map(|inode| inode.bytes().into()).unwrap_or_default()))
        };
        Image(disk.names.entries().map(copy).collect())
    }

    /// Deletes a file, or a directory with all in it. Files that are open stay usable.
    pub fn delete(&self, path: &Path) {
        let names = &mut self.disk().names;
        let doomed = names.entries().filter(|(other, _)| other.starts_with(path));
        let change = doomed.map(|(other, _)| (other.clone(), None)).collect();
        names.change(change);
        names.sync_all();
    }

    /// Puts back a file, or a directory with all in it, and any parent that is missing.
    pub fn put_back(&self, image: &Image, path: &Path, how: PutBack) {
        if how != PutBack::InPlace {
            self.delete(path);
        }
        let disk = &mut *self.disk();
        for (other, (old, bytes)) in &image.0 {
            if !other.starts_with(path) && !path.starts_with(other) {
                continue;
            }
            disk.next_inode += 1;
            let entry = disk.names.get(other).unwrap_or(match old {
                _ if how == PutBack::Exactly => *old,
                Entry::File(_) => Entry::File(disk.next_inode),
                Entry::Directory(_) => Entry::Directory(disk.next_inode),
            });
            if let Entry::File(number) = entry {
                let mut inode = Inode::default();
                inode.write(0, bytes);
                inode.sync();
                disk.inodes.insert(number, inode);
            }
            disk.names.change(vec![(other.clone(), Some(entry))]);
        }
        disk.names.sync_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, File, Fs};

    #[test]
    fn only_a_file_that_is_put_back_as_new_changes_its_id() {
        for (how, keeps_id, keeps_later) in [
            (PutBack::AsNew, false, false),
            (PutBack::InPlace, true, true),
            (PutBack::Exactly, true, false),
        ] {
            let (fs, [directory, path, later]) =
                (MemoryFs::new(0), ["/node", "/node/vote", "/node/later"].map(Path::new));
            fs.create_directory(directory).unwrap();
            let file = fs.open(path, Access::Create).unwrap();
            file.write_at(0, b"old").unwrap();
            let (image, id) = (fs.image(), fs.file_id(path).unwrap());
            file.write_at(0, b"newer").unwrap();
            fs.open(later, Access::Create).unwrap();

            fs.put_back(&image, directory, how);
            fs.power_loss();
            assert!(fs.image().files().any(|file| file == (path, b"old")), "{how:?}");
            assert_eq!(fs.file_id(path).unwrap() == id, keeps_id, "{how:?}");
            assert_eq!(fs.exists(later).unwrap(), keeps_later, "{how:?}");
        }
    }
}
