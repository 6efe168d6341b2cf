//! The slots of every level, each a list of entries in no order of deadline.

use super::list::List;
use super::slab::{Index, Location, Slab};
use crate::clock::Nanos;
use crate::util::meter;
use crate::wheel::level::{Level, Mask, SlotId, Window};

#[derive(Clone, Copy)]
struct Slot {
    entries: List,
    /// The earliest deadline that it has held since it was last empty.
    earliest: Nanos,
}

impl Slot {
    const EMPTY: Self = Self {
        entries: List::EMPTY,
        earliest: Nanos::NEVER,
    };
}

type Slots = [Slot; SlotId::PER_LEVEL];

#[derive(Clone, Copy)]
pub(super) enum End {
    Front,
    Back,
}

pub(super) struct Levels {
    /// Allocated when a level is first used: 3 KiB each.
    slots: [Option<Box<Slots>>; Level::COUNT],
    occupied: [Mask; Level::COUNT],
    /// The `earliest` of each level's first occupied slot.
    earliest: [Nanos; Level::COUNT],
    /// The least of `earliest`, which each pop asks for several times.
    earliest_of_all: Nanos,
}

impl Levels {
    pub(super) const EMPTY: Self = Self {
        slots: [const { None }; Level::COUNT],
        occupied: [0; Level::COUNT],
        earliest: [Nanos::NEVER; Level::COUNT],
        earliest_of_all: Nanos::NEVER,
    };

    /// No deadline here is earlier. It is `NEVER` if there is none.
    #[inline]
    pub(super) fn earliest(&self) -> Nanos {
        self.earliest_of_all
    }

    /// The coarsest window that may hold a deadline before `time`.
    #[inline]
    pub(super) fn coarsest_before(&self, time: Nanos) -> Option<Window> {
        let level = self.earliest.iter().rposition(|&first| first < time)?;
        Some(Level::nth(level).window(self.earliest[level]))
    }

    /// Every occupied window, with the number of its entries.
    pub(super) fn windows(&self) -> impl Iterator<Item = (Window, u32)> {
        let on_level = |level: Level| {
            let first = level.window(self.earliest[level.index()]);
            first.onwards(self.occupied[level.index()])
        };
        Level::all().flat_map(on_level).map(|window| {
            meter::count(1);
            (window, self.slot(window).entries.len())
        })
    }

    /// The entries in `window`, whose slot may have been freed or reused since it had any.
    pub(super) fn len(&self, window: Window) -> u32 {
        let slots = self.slots[window.level.index()].as_ref();
        let slot = slots.map_or(Slot::EMPTY, |slots| slots[window.offset()]);
        match window.level.window(slot.earliest) == window {
            true => slot.entries.len(),
            false => 0,
        }
    }

    #[inline]
    pub(super) fn peek(&self, window: Window, end: End) -> Option<Index> {
        let entries = &self.slot(window).entries;
        match end {
            End::Front => entries.first(),
            End::Back => entries.last(),
        }
    }

    /// Adds an entry to the window of its deadline, and returns how many are there now.
    #[inline(always)]
    pub(super) fn push<T>(
        &mut self,
        slab: &mut Slab<T>,
        index: Index,
        deadline: Nanos,
        window: Window,
        end: End,
    ) -> u32 {
        let level = window.level.index();
        let slot = &mut self.slots[level].get_or_insert_with(empty_slots)[window.offset()];
        slab[index].location = Location::Slot {
            level: level as u8,
            offset: window.offset() as u8,
        };
        match end {
            End::Front => slot.entries.push_front(slab, index),
            End::Back => slot.entries.push_back(slab, index),
        }
        if deadline < slot.earliest {
            slot.earliest = deadline;
            self.earliest[level] = self.earliest[level].min(deadline);
            self.earliest_of_all = self.earliest_of_all.min(deadline);
            self.occupied[level] |= 1 << window.offset();
        }
        slot.entries.len()
    }

    #[inline(always)]
    pub(super) fn remove<T>(
        &mut self,
        slab: &mut Slab<T>,
        index: Index,
        level: Level,
        offset: usize,
    ) {
        let entries = &mut self.slot_mut(level, offset).entries;
        entries.remove(slab, index);
        if entries.len() == 0 {
            self.vacate(level, offset);
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        for (slots, occupied) in self.slots.iter_mut().zip(self.occupied) {
            slots.take_if(|_| occupied == 0);
        }
    }

    fn vacate(&mut self, level: Level, offset: usize) {
        *self.slot_mut(level, offset) = Slot::EMPTY;
        let (first, level) = (level.window(self.earliest[level.index()]), level.index());
        self.occupied[level] &= !(1 << offset);
        if offset == first.offset() {
            let next = first.onwards(self.occupied[level]).next();
            self.earliest[level] = next.map_or(Nanos::NEVER, |next| self.slot(next).earliest);
            self.earliest_of_all = self.earliest.into_iter().fold(Nanos::NEVER, Nanos::min);
        }
    }

    #[inline]
    fn slot(&self, window: Window) -> &Slot {
        let slots = self.slots[window.level.index()].as_ref();
        &slots.expect("the level is in use")[window.offset()]
    }

    #[inline]
    fn slot_mut(&mut self, level: Level, offset: usize) -> &mut Slot {
        let slots = self.slots[level.index()].as_mut();
        &mut slots.expect("the level is in use")[offset]
    }
}

#[cold]
fn empty_slots() -> Box<Slots> {
    Box::new([Slot::EMPTY; SlotId::PER_LEVEL])
}
