//! The canvass nominates a winner wherever there is one, unless it miscounts its backers.

use stateright::{Checker, HasDiscoveries};
use viesti_model::canvass::{Bounds, Canvass, Flaw, SOMEONE_STANDS};

const THREE: Bounds = Bounds { voters: 3, logs: 3, recovering: 3, one_way: true };
const FIVE: Bounds = Bounds { voters: 5, logs: 2, recovering: 1, one_way: false };

fn assert_stalls(flaw: Flaw, bounds: Bounds) {
    let search = Canvass::new(bounds, Some(flaw)).unwrap().search();
    let search = search.finish_when(HasDiscoveries::AnyOf([SOMEONE_STANDS].into()));
    search.spawn_dfs().join().assert_any_discovery(SOMEONE_STANDS);
}

#[test]
fn a_winner_stands_on_every_network_that_has_one() {
    for bounds in [THREE, FIVE] {
        Canvass::new(bounds, None).unwrap().search().spawn_dfs().join().assert_properties();
    }
}

#[test]
fn counting_a_member_that_does_not_hear_back_stalls() {
    assert_stalls(Flaw::CountDeaf, THREE);
}

#[test]
fn counting_a_fresher_member_stalls() {
    assert_stalls(Flaw::CountFresher, FIVE);
}

#[test]
fn counting_a_recovering_member_stalls() {
    assert_stalls(Flaw::CountRecovering, FIVE);
}
