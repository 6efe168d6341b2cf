//! Thread-locals that end in the same order in every execution.

use std::any::Any;
use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;

use loom::thread::AccessError;

macro_rules! modelled_thread_local {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;) => {
        static $name: $crate::util::sync::LocalKey<$type> = $crate::util::sync::LocalKey(|| $value);
    };
}
pub(crate) use modelled_thread_local as thread_local;

/// A thread-local. Loom's own are destroyed in random order, so a model could not be replayed.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

impl<T> LocalKey<T> {
    pub(crate) fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        loom::thread_local!(static LOCALS: RefCell<Vec<(usize, Rc<dyn Any>)>> = RefCell::default());
        let key = ptr::from_ref(self).addr();
        LOCALS.try_with(|locals| {
            if locals.borrow().iter().all(|(other, _)| *other != key) {
                let value = Rc::new(self.0());
                locals.borrow_mut().push((key, value));
            }
            let found = (locals.borrow().iter())
                .find(|(other, _)| *other == key)
                .cloned();
            f(found.unwrap().1.downcast_ref().unwrap())
        })
    }

    pub(crate) fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.try_with(f).unwrap()
    }
}
