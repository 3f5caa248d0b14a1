//! Pinning a thread to a core.

use core_affinity::CoreId;

/// The most cores that an affinity mask describes.
const MAX_CORES: usize = libc::CPU_SETSIZE as usize;

/// The thread could not be confined to the core asked for.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "cannot pin a thread to core {core}; it runs on {allowed:?}\n  help: choose a core that is \
     online and in this process's cpuset (`lscpu --extended` lists them)"
)]
pub struct PinError {
    /// The core asked for.
    pub core: usize,
    /// The cores that the thread is left with.
    pub allowed: Vec<usize>,
}

/// Confines the calling thread to `core`.
///
/// The core need not be among [`current`], which leaves out isolated ones. The
/// mask is read back instead, to see what the kernel made of the request.
pub fn pin(core: usize) -> Result<(), PinError> {
    let accepted = core < MAX_CORES && core_affinity::set_for_current(CoreId { id: core });
    let allowed = current();
    if accepted && allowed == [core] { Ok(()) } else { Err(PinError { core, allowed }) }
}

/// The cores on which the calling thread may run, in ascending order.
pub fn current() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    cores.into_iter().map(|core| core.id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_runs_on_its_core_and_can_move_outside_its_mask() {
        let before = current();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for &core in &before {
                    pin(core).unwrap();
                    assert_eq!(rustix::thread::sched_getcpu(), core);
                }
            });
        });
        assert_eq!(current(), before);
    }

    #[test]
    fn a_core_that_does_not_exist_is_refused() {
        let before = current();
        for core in [MAX_CORES - 1, MAX_CORES, usize::MAX] {
            assert_eq!(pin(core).unwrap_err().allowed, before);
        }
    }
}
