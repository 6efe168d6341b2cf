//! The pages that tasks are made in. Here a page has two blocks, and is listed as soon as one is free.
//! Loom fails a model that leaks a page, uses one that was freed, or frees one unordered with a use.

use std::collections::HashMap;
use std::iter;
use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;
use tourbillon::pages_model::{Block, Pages, Reserved};

use crate::support::*;

/// Loom reports two uses of one block that are not ordered.
#[derive(Default)]
struct Record {
    contents: UnsafeCell<()>,
    in_use: bool,
}

#[derive(Clone)]
struct Heap {
    pages: Pages,
    blocks: Arc<Mutex<HashMap<usize, Record>>>,
}

impl Heap {
    fn new() -> Self {
        let (pages, blocks) = Default::default();
        Self { pages, blocks }
    }

    fn mark(&self, block: &Block, in_use: bool) {
        let mut blocks = self.blocks.lock().unwrap();
        let record = blocks.entry(block.address()).or_default();
        record.contents.with_mut(|_| ());
        assert_ne!(std::mem::replace(&mut record.in_use, in_use), in_use);
    }

    /// As a thread that then exits.
    fn take<const N: usize>(&self) -> [Block; N] {
        let user = self.pages.user();
        let blocks = [(); N].map(|()| user.take());
        blocks.iter().for_each(|block| self.mark(block, true));
        blocks
    }

    fn put(&self, blocks: impl IntoIterator<Item = Block>) {
        let user = self.pages.user();
        for block in blocks {
            self.mark(&block, false);
            user.put(block);
        }
    }
}

#[test]
fn two_threads_free_a_pages_last_blocks() {
    check(|| {
        let heap = Heap::new();
        let ([first, second], other) = (heap.take(), heap.clone());
        race(move || other.put([first]), || heap.put([second]));
    });
}

fn freeing_in_a_listed_page_against_taking<const BLOCKS: usize>() {
    check(|| {
        let heap = Heap::new();
        let ([first, second], other) = (heap.take(), heap.clone());
        heap.put([first]);
        let take_and_free = move || other.put(other.take::<BLOCKS>());
        race(take_and_free, || heap.put([second]));
    });
}

#[test]
fn freeing_a_listed_pages_last_block_against_the_page_being_taken() {
    freeing_in_a_listed_page_against_taking::<1>();
}

/// The second block is freed after the page was listed, so the list does not order its next use.
#[test]
fn freeing_a_block_against_its_listed_page_being_used_up() {
    freeing_in_a_listed_page_against_taking::<2>();
}

#[test]
fn listing_a_page_against_its_block_being_used_again() {
    check(|| {
        let heap = Heap::new();
        let ([first, second], other) = (heap.take(), heap.clone());
        let (taken, ()) = race(move || other.take::<1>(), || heap.put([first]));
        heap.put(taken.into_iter().chain([second]));
    });
}

#[test]
fn listing_a_page_against_its_being_taken_and_freed() {
    check(|| {
        let heap = Heap::new();
        let ([first, second], other) = (heap.take(), heap.clone());
        let take_and_free = move || other.put(other.take::<1>().into_iter().chain([second]));
        race(take_and_free, || heap.put([first]));
    });
}

#[test]
fn two_threads_list_and_take_pages() {
    check(|| {
        let heap = Heap::new();
        let ([first, kept, second, also_kept], other) = (heap.take(), heap.clone());
        let trade = |heap: &Heap, block| (heap.put([block]), heap.take::<1>()).1;
        let (theirs, ours) = race(move || trade(&other, first), || trade(&heap, second));
        heap.put(theirs.into_iter().chain(ours).chain([kept, also_kept]));
    });
}

fn free_blocks(reserve: &Reserved) -> usize {
    iter::from_fn(|| reserve.take()).count()
}

#[test]
fn two_threads_of_a_shard_move_on_to_a_reserves_next_page() {
    check(|| {
        let reserve = Reserved::new(6);
        let other = reserve.clone();
        let taken = race(move || other.take().is_some(), || reserve.take().is_some());
        assert_eq!((taken, free_blocks(&reserve)), ((true, true), 4));
    });
}

#[test]
fn listing_a_reserves_page_against_another_being_taken() {
    check(|| {
        let reserve = Reserved::new(6);
        let [free_first, _, free_third, ..] = [(); 6].map(|()| reserve.take().unwrap());
        free_first();
        let other = reserve.clone();
        assert!(race(move || other.take().is_some(), free_third).0);
        assert_eq!(free_blocks(&reserve), 1);
    });
}

/// The thread that replaces the shard's page must find the block that the other has just freed in it.
#[test]
fn replacing_a_reserves_page_against_its_being_freed_and_taken() {
    check(|| {
        let reserve = Reserved::new(6);
        let [free_first, free_second, free_third, ..] = [(); 6].map(|()| reserve.take().unwrap());
        free_third();
        let other = reserve.clone();
        let free_and_take = || {
            free_first();
            free_second();
            reserve.take().is_some()
        };
        // Either may find nothing while the other has a page in hand.
        let (there, here) = race(move || other.take().is_some(), free_and_take);
        assert_eq!(
            usize::from(there) + usize::from(here) + free_blocks(&reserve),
            3
        );
    });
}

/// One thread takes the first two listed pages and lists the first, which the other has just read.
#[test]
fn taking_a_reserves_page_against_its_being_taken_and_listed_again() {
    check(|| {
        let reserve = Reserved::new(8);
        let other = reserve.clone();
        let take_three_and_free_one = || {
            let [free_first, ..] = [(); 3].map(|()| reserve.take().unwrap());
            free_first();
        };
        assert!(race(move || other.take().is_some(), take_three_and_free_one).0);
        assert_eq!(free_blocks(&reserve), 5);
    });
}

/// The reserve has one free block, so whoever gets it after the other thread gets that very block.
#[test]
fn a_reserves_block_is_used_again_only_after_its_last_use() {
    check(|| {
        let (reserve, contents) = (Reserved::new(2), Arc::new(Mutex::new(UnsafeCell::new(()))));
        let _kept = reserve.take().unwrap();
        let use_it = move || {
            if let Some(free) = reserve.take() {
                contents.lock().unwrap().with_mut(|_| ());
                free();
            }
        };
        race(use_it.clone(), use_it);
    });
}
