//! One sick node, client or request must not stop a healthy majority, and no signal may say that
//! all is well when it is not. These run real processes.

#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/bed.rs"]
mod bed;
#[allow(dead_code, reason = "shared with the tests of loss")]
#[path = "../loss/mishaps.rs"]
mod mishaps;
#[allow(dead_code, reason = "shared with the cluster tests")]
#[path = "../cluster/process.rs"]
mod process;
#[allow(dead_code, reason = "shared with the security tests")]
#[path = "../security/sealed.rs"]
mod sealed;

mod clients;
mod far;
mod nodes;
mod signals;
