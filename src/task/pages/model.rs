//! Lets a model or a test use real pages, with a list of their own and no tasks in them.

use std::sync::Arc;

use super::*;

const SIZE: Size = Size::new(48);

/// The pages that some [`User`]s share.
#[derive(Clone, Default)]
pub struct Pages(Arc<Owned>);

#[derive(Default)]
struct Owned(List);

impl Drop for Owned {
    /// A race may leave an empty page listed, for the next thread to take.
    fn drop(&mut self) {
        let places = (0..).map_while(|index| self.0.places.get(index));
        for page in places.filter_map(|place| NonNull::new(place.swap(ptr::null_mut(), Acquire))) {
            let (page, bits) = (page.as_ptr(), LISTING);
            // SAFETY: rule 6: the swap took the listing.
            unsafe { Held { page, bits }.release(SIZE, &self.0) };
        }
    }
}

/// One thread's stock.
pub struct User(Stock, Pages);

/// A block that is in use. It is leaked unless it is given back.
pub struct Block(NonNull<u8>, u8, Pages);

// SAFETY: rule 6: bits may pass from thread to thread.
unsafe impl Send for User {}
// SAFETY: rule 6, likewise.
unsafe impl Send for Block {}

impl Pages {
    /// How many blocks a page has.
    pub const BLOCKS: usize = SIZE.blocks;

    /// Another thread's stock.
    pub fn user(&self) -> User {
        User(Stock::new(), self.clone())
    }
}

impl User {
    /// Allocates.
    pub fn take(&self) -> Block {
        let (memory, block) = self.0.take(SIZE, &self.1.0.0);
        Block(memory, block, self.1.clone())
    }

    /// Frees.
    pub fn put(&self, Block(memory, block, pages): Block) {
        assert!(Arc::ptr_eq(&pages.0, &self.1.0));
        // SAFETY: rule 6: `take` made it from this list, and it is consumed here.
        unsafe { (self.0).put(Held::block(memory, block, SIZE), SIZE, &pages.0.0) };
    }
}

impl Drop for User {
    fn drop(&mut self) {
        // SAFETY: rule 6: the stock has only such blocks.
        unsafe { self.0.clear(SIZE, &self.1.0.0) };
    }
}

impl Block {
    /// Which block this is.
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }
}

/// A [`Reserve`] whose threads all share one shard.
#[cfg(tourbillon_loom)]
#[derive(Clone)]
pub struct Reserved(Arc<Reserve>);

#[cfg(tourbillon_loom)]
impl Reserved {
    /// It has exactly so many `blocks`, if they fill whole pages.
    pub fn new(blocks: usize) -> Self {
        let reserve = Reserve::new(blocks, crate::util::shard::ShardCount::ONE).ok();
        Self(Arc::new(reserve.expect("it is small")))
    }

    /// Takes a block, and returns the call that gives it back.
    pub fn take(&self) -> Option<impl FnOnce() + use<>> {
        let (reserve, (memory, block)) = (self.0.clone(), self.0.take()?);
        // SAFETY: rule 6: `take` gave this block, and the closure can be called only once.
        Some(move || unsafe { reserve.put(Held::block(memory, block, Size::RESERVED)) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Mutex, mpsc};
    use std::thread;

    use super::*;

    impl Block {
        fn page(&self) -> usize {
            self.address() - SIZE.offset(self.1.into())
        }
    }

    #[test]
    fn the_blocks_around_survivors_are_used_again_and_no_empty_page_stays_listed() {
        let (pages, mut random) = (Pages::default(), fastrand::Rng::with_seed(1));
        let (user, mut survivors) = (pages.user(), Vec::new());
        for _ in 0..100 {
            let mut spike = Vec::from_iter((0..100 * Pages::BLOCKS).map(|_| user.take()));
            random.shuffle(&mut spike);
            survivors.extend(spike.split_off(spike.len() - 20));
            spike.into_iter().for_each(|block| user.put(block));
        }
        let pinned = HashSet::<_>::from_iter(survivors.iter().map(Block::page)).len();
        assert!(pinned < 200, "{pinned} pages for 2,000 survivors");
        survivors.into_iter().for_each(|block| user.put(block));
        drop(user);
        assert!((0..100).all(|_| pages.0.0.pop().is_none()));
    }

    #[test]
    fn no_block_is_given_out_twice_while_threads_free_one_anothers() {
        let (pages, in_use) = (Pages::default(), &Mutex::new(HashSet::new()));
        let (sender, receiver) = mpsc::sync_channel(1000);
        let receiver = &Mutex::new(receiver);
        thread::scope(|scope| {
            for _ in 0..2 {
                let (maker, freer, sender) = (pages.user(), pages.user(), sender.clone());
                scope.spawn(move || {
                    for block in (0..50_000).map(|_| maker.take()) {
                        assert!(in_use.lock().unwrap().insert(block.address()));
                        // SAFETY: rule 6: it is held. A sanitizer would report a page that had gone.
                        unsafe { block.0.write_bytes(7, SIZE.bytes) };
                        sender.send(block).unwrap();
                    }
                });
                scope.spawn(move || {
                    while let Ok(block) = { receiver.lock().unwrap().recv() } {
                        assert!(in_use.lock().unwrap().remove(&block.address()));
                        freer.put(block);
                    }
                });
            }
            drop(sender);
        });
        assert!(in_use.lock().unwrap().is_empty());
    }
}
