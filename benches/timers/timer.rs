//! The timers that take part, and their names.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timer {
    Tourbillon,
    Spinning,
    Coalescing,
    /// With the memory for all its timers taken beforehand.
    Preallocated,
    /// With one worker reserved for `High` tasks.
    Reserved,
    /// Through a handle with a name and a priority.
    Named,
    Grouped,
    /// Through `tourbillon::time`, on the timer for the whole process.
    ProcessWide,
    /// Our `DelayQueue`.
    Queue,
    /// The tourbillon in another build of this program.
    Against,
    Heap,
    TokioTask,
    TokioSleep,
    /// tokio with a wheel for each worker, which only a build with `--cfg tokio_unstable` has.
    TokioAlt,
    Rayon,
    SleepLoop,
    Jdk,
    ForkJoin,
    Netty,
    Nexus,
    TokioUtil,
    /// No timer at all, for the floors.
    Bare,
}

impl Timer {
    /// The timers that the command line can name.
    pub const NAMED: &[Self] = &[
        Self::Tourbillon,
        Self::Spinning,
        Self::Coalescing,
        Self::Preallocated,
        Self::Reserved,
        Self::Named,
        Self::Grouped,
        Self::ProcessWide,
        Self::Queue,
        Self::Heap,
        Self::TokioTask,
        Self::TokioSleep,
        Self::TokioAlt,
        Self::Rayon,
        Self::SleepLoop,
        Self::Jdk,
        Self::ForkJoin,
        Self::Netty,
        Self::Nexus,
        Self::TokioUtil,
        Self::Bare,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tourbillon => "tourbillon",
            Self::Spinning => "tourbillon-spin",
            Self::Coalescing => "tourbillon-coalesce",
            Self::Preallocated => "tourbillon-preallocated",
            Self::Reserved => "tourbillon-reserved",
            Self::Named => "tourbillon-named",
            Self::Grouped => "tourbillon-group",
            Self::ProcessWide => "tourbillon-time",
            Self::Queue => "tourbillon-queue",
            Self::Against => "against",
            Self::Heap => "scheduled-thread-pool",
            Self::TokioTask => "tokio-task",
            Self::TokioSleep => "tokio-sleep",
            Self::TokioAlt => "tokio-alt-timer",
            Self::Rayon => "rayon",
            Self::SleepLoop => "sleep-loop",
            Self::Jdk => "jdk",
            Self::ForkJoin => "fork-join-pool",
            Self::Netty => "netty",
            Self::Nexus => "nexus-timer",
            Self::TokioUtil => "tokio-util",
            Self::Bare => "bare",
        }
    }

    pub fn is_java(self) -> bool {
        matches!(self, Self::Jdk | Self::ForkJoin | Self::Netty)
    }

    /// Whether it is another project's rival to the scheduler.
    pub fn is_peer(self) -> bool {
        use Timer::*;
        self.is_java()
            || matches!(
                self,
                Heap | TokioTask | TokioSleep | TokioAlt | Rayon | SleepLoop
            )
    }

    /// Whether it is another project's queue, which one thread owns and which runs nothing. That
    /// makes it a floor for the scheduler, not a peer.
    pub fn is_queue(self) -> bool {
        matches!(self, Self::Nexus | Self::TokioUtil)
    }
}
