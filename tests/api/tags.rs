//! `tagged`: a number that follows a handle's tasks wherever they are shown.

use tourbillon::Priority;

use crate::support::*;

#[test]
fn hooks_and_snapshots_show_the_latest_tag_of_each_tasks_handle() {
    for kind in Kind::ALL {
        let (tags, log) = Log::pair();
        let mut host = kind.build(one_worker().around_task(move |task| {
            log.push(task.info().tag());
            task.run();
        }));
        let group = host.tagged(u64::MAX).named("tenant").group();
        let handles = [
            (host.tagged(0), Some(0)),
            (host.named("untagged"), None),
            (group.with_priority(Priority::High), Some(u64::MAX)),
            (group.tagged(7), Some(7)),
        ];
        for (handle, tag) in handles {
            let scheduler = host.named("observer");
            let task = handle.submit(move || scheduler.tasks()[0].tag());
            assert_eq!(host.finish(task.unwrap()).unwrap(), tag);
            assert_eq!(tags.take(), [tag]);
        }
    }
}

#[test]
fn a_task_that_is_handed_back_has_its_name_and_tag() {
    for host in every_host() {
        let tenant = host.named("save").tagged(42);
        tenant.schedule(HOUR, || ()).unwrap();
        host.schedule(DAY, || ()).unwrap();
        assert_mentions(&host.tasks()[0], "\"save\" tag 42");
        let unstarted = host.shutdown_now();
        let labels = Vec::from_iter(unstarted.iter().map(|task| (task.name(), task.tag())));
        assert_eq!(labels, [(Some("save"), Some(42)), (None, None)]);
    }
}
