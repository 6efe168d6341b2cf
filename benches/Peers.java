import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.sun.management.OperatingSystemMXBean;
import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import io.netty.util.TimerTask;
import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryType;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.IntFunction;
import java.util.function.LongConsumer;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;

/**
 * The workloads of timers/workloads, on the JDK's two executors and on Netty's wheel.
 *
 * <p>Usage: {@code Peers jdk|fork-join-pool|netty WORKLOAD NUMBER...}, as timers/java.rs gives
 * them. Prints one line of JSON with the keys of timers/sample.rs.
 */
public final class Peers {
    static final long TIMEOUT = SECONDS.toNanos(30);
    static final int SETTLE_MILLIS = 50;
    static final int WARM_UPS = Integer.getInteger("warmUps");
    static final int BATCH = 256;
    static final long TICK_PERIOD = MILLISECONDS.toNanos(50);
    static final int CHECK_ONE_IN = 97;
    static final long BEAT_PERIOD = MILLISECONDS.toNanos(1);
    static final long PATIENCE = SECONDS.toNanos(1);
    static final int RUN_UP_ONE_IN = 10;
    static final String THREAD_NAME = "peer-timer";
    static final ThreadFactory THREADS = body -> {
        Thread thread = new Thread(body, THREAD_NAME);
        thread.setDaemon(true);
        return thread;
    };

    /** A task in the form that each timer takes, so that none needs a wrapper. */
    interface Task extends Callable<Void>, Runnable, TimerTask {
        void fire();

        @Override default Void call() { fire(); return null; }
        @Override default void run() { fire(); }
        @Override default void run(Timeout timeout) { fire(); }
    }

    /** A process loads one implementation, so the compiler inlines these calls. */
    interface Timer {
        Object schedule(Task task, long delayNanos);
        /** At a fixed rate from {@code first}, a value of {@code nanoTime}, making up for missed runs. */
        void repeat(Task task, long first, long periodNanos);
        void cancel(Object handle);
        void stop();

        default void execute(Task task) { schedule(task, 0); }
    }

    static final class Jdk implements Timer {
        final ScheduledThreadPoolExecutor pool = new ScheduledThreadPoolExecutor(2, THREADS);

        Jdk() {
            pool.setRemoveOnCancelPolicy(true);
            pool.prestartAllCoreThreads();
        }

        public Object schedule(Task task, long delay) { return pool.schedule((Callable<Void>) task, delay, NANOSECONDS); }
        public void repeat(Task task, long first, long period) { pool.scheduleAtFixedRate(task, first - System.nanoTime(), period, NANOSECONDS); }
        public void cancel(Object handle) { ((Future<?>) handle).cancel(false); }
        public void stop() { pool.shutdownNow(); }
    }

    static final class ForkJoin implements Timer {
        // In first-in, first-out mode, which is meant for tasks that are never joined. The cast lets
        // this file compile before JDK 25.
        final ScheduledExecutorService pool = (ScheduledExecutorService)
                new ForkJoinPool(2, ForkJoinPool.defaultForkJoinWorkerThreadFactory, null, true);

        public Object schedule(Task task, long delay) { return pool.schedule((Callable<Void>) task, delay, NANOSECONDS); }
        public void repeat(Task task, long first, long period) { pool.scheduleAtFixedRate(task, first - System.nanoTime(), period, NANOSECONDS); }
        public void cancel(Object handle) { ((Future<?>) handle).cancel(false); }
        public void stop() { pool.shutdownNow(); }
        public void execute(Task task) { pool.execute(task); }
    }

    static final class Netty implements Timer {
        // One turn outlasts the longest delay, so no tick walks past timers that are not due.
        final HashedWheelTimer wheel = new HashedWheelTimer(THREADS, 1, MILLISECONDS, 1 << 17, false);

        Netty() { wheel.start(); }

        public Object schedule(Task task, long delay) { return wheel.newTimeout(task, delay, NANOSECONDS); }
        public void cancel(Object handle) { ((Timeout) handle).cancel(); }
        public void stop() { wheel.stop(); }

        /** The wheel has only one-shots, so each run schedules the next. */
        public void repeat(Task task, long first, long period) {
            schedule(new Task() {
                long deadline = first;

                public void fire() {
                    task.fire();
                    deadline += period;
                    try {
                        schedule(this, deadline - System.nanoTime());
                    } catch (IllegalStateException stopped) {
                        // A warm-up has ended.
                    }
                }
            }, first - System.nanoTime());
        }
    }

    /** Pending timeouts, replaced from the oldest in a circle. */
    final class Window {
        Object[] handles = {};
        int oldest;

        Window growTo(int size, LongSupplier delay) {
            Object[] grown = new Object[size];
            for (int i = 0; i < size; i++) {
                grown[i] = i < handles.length
                        ? handles[(oldest + i) % handles.length]
                        : timer.schedule(alarm, delay.getAsLong());
            }
            handles = grown;
            oldest = 0;
            return this;
        }

        void replaceOldest(long delay) {
            Object old = handles[oldest];
            handles[oldest] = timer.schedule(alarm, delay);
            timer.cancel(old);
            oldest = oldest + 1 == handles.length ? 0 : oldest + 1;
        }

        /** Returns the number of pairs. */
        long churnUntil(long end, LongSupplier delay) {
            long pairs = 0;
            do {
                for (int i = 0; i < BATCH; i++) {
                    replaceOldest(delay.getAsLong());
                }
                pairs += BATCH;
            } while (System.nanoTime() < end);
            return pairs;
        }
    }

    final Timer timer;
    final Map<String, Double> sample = new TreeMap<>();
    final LongAdder early = new LongAdder();
    final Task alarm = early::increment;
    final SplittableRandom random = new SplittableRandom(0);
    final LongSupplier far = () -> random.nextLong(SECONDS.toNanos(60), SECONDS.toNanos(120));
    /** Keeps handles alive while memory is measured. */
    Window held;
    /** Fails a measured run. A warm-up may well be that slow. */
    boolean outlastedLead;
    long startNanos;
    long startCpu;

    Peers(String name) {
        timer = switch (name) {
            case "jdk" -> new Jdk();
            case "fork-join-pool" -> new ForkJoin();
            case "netty" -> new Netty();
            default -> throw new IllegalArgumentException("unknown timer " + name);
        };
    }

    public static void main(String[] args) throws Exception {
        String workload = args[1];
        int[] numbers = Arrays.stream(args).skip(2).mapToInt(Integer::parseInt).toArray();
        for (int i = 0; i < WARM_UPS; i++) {
            Peers warmUp = new Peers(args[0]);
            warmUp.run(workload, warmUpNumbers(workload, numbers));
            warmUp.timer.stop();
        }
        Peers peers = new Peers(args[0]);
        System.gc();
        Thread.sleep(SETTLE_MILLIS);
        peers.run(workload, numbers);
        if (peers.outlastedLead) {
            throw new IllegalStateException("scheduling outlasted the lead");
        }
        peers.sample.put("early", peers.early.doubleValue());
        System.out.println(peers.sample.entrySet().stream()
                .map(figure -> "\"" + figure.getKey() + "\":" + figure.getValue())
                .collect(Collectors.joining(",", "{", "}")));
    }

    /** Short runs of the same code, with enough operations to reach the optimising compiler. */
    static int[] warmUpNumbers(String workload, int[] numbers) {
        return switch (workload) {
            case "hold", "execute" -> new int[] {Math.min(numbers[0], 100_000)};
            case "churn" -> new int[] {numbers[0], numbers[1], Math.min(numbers[2], 100)};
            case "tail" -> new int[] {numbers[0], numbers[1], Math.min(numbers[2], 200_000)};
            case "scale" -> new int[] {10_000, Math.min(numbers[1], 40)};
            case "scatter" -> new int[] {30_000, 20, 60};
            case "ticks", "urgent-crowd", "urgent-ticks" -> new int[] {20_000, 60, 200};
            default -> new int[] {0};
        };
    }

    void run(String workload, int[] numbers) throws Exception {
        switch (workload) {
            case "hold" -> hold(numbers[0]);
            case "churn" -> churn(numbers[0], numbers[1], numbers[2]);
            case "tail" -> tail(numbers[0], numbers[1], numbers[2]);
            case "scale" -> scale(numbers[0], numbers[1]);
            case "idle" -> idle(numbers[0]);
            case "scatter" -> scatter(numbers[0], numbers[1], numbers[2]);
            case "ticks" -> ticks(numbers[0], numbers[1], numbers[2]);
            case "urgent-crowd" -> urgent(due -> scheduleCrowd(numbers[0], due), numbers[1], numbers[2]);
            case "urgent-ticks" -> urgent(due -> scheduleTicks(numbers[0], due), numbers[1], numbers[2]);
            case "execute" -> execute(numbers[0]);
            default -> throw new IllegalArgumentException("unknown workload " + workload);
        }
    }

    void hold(int timers) throws InterruptedException {
        double before = liveHeap();
        start();
        held = new Window().growTo(timers, far);
        long wall = System.nanoTime() - startNanos;
        Thread.sleep(SETTLE_MILLIS);
        putCost(timers, wall);
        sample.put("bytes", (liveHeap() - before) / timers);
    }

    void churn(int threads, int window, int millis) throws Exception {
        Window[] windows = windows(threads, window);
        double before = liveHeap();
        List<Long> pairs = race(threads, thread -> () ->
                windows[thread].churnUntil(startNanos + MILLISECONDS.toNanos(millis), () -> TIMEOUT));
        putCost(pairs.stream().mapToLong(Long::longValue).sum(), System.nanoTime() - startNanos);
        sample.put("growth", Math.max(0, liveHeap() - before));
    }

    void tail(int threads, int window, int pairs) throws Exception {
        Window[] windows = windows(threads, window);
        int share = pairs / threads;
        long[] times = new long[share * threads];
        race(threads, thread -> () -> {
            for (int i = 0; i < share; i++) {
                long start = System.nanoTime();
                windows[thread].replaceOldest(TIMEOUT);
                times[thread * share + i] = System.nanoTime() - start;
            }
            return null;
        });
        putDistribution(times);
    }

    void scale(int most, int millis) {
        Window window = new Window();
        for (int pending = 1000; pending <= most; pending *= 10) {
            window.growTo(pending, far);
            start();
            long pairs = window.churnUntil(startNanos + MILLISECONDS.toNanos(millis), far);
            sample.put("pending" + pending, (double) (System.nanoTime() - startNanos) / pairs);
        }
    }

    void idle(int millis) throws Exception {
        timer.schedule(alarm, SECONDS.toNanos(3600));
        Thread.sleep(Math.min(millis, SETTLE_MILLIS));
        double before = switches();
        Thread.sleep(millis);
        sample.put("switches", switches() - before);
    }

    void scatter(int timers, int leadMillis, int spanMillis) throws Exception {
        long[] delays = random.longs(timers, MILLISECONDS.toNanos(leadMillis),
                MILLISECONDS.toNanos(leadMillis + spanMillis)).toArray();
        AtomicLongArray stamps = new AtomicLongArray(timers);
        double switchesBefore = switches();
        start();
        for (int i = 0; i < timers; i++) {
            int index = i;
            Task stamp = () -> stamps.lazySet(index, System.nanoTime());
            timer.schedule(stamp, startNanos + delays[i] - System.nanoTime());
        }
        sleepUntil(startNanos + MILLISECONDS.toNanos(leadMillis + spanMillis));

        long[] lateness = new long[timers];
        for (int i = 0; i < timers; i++) {
            while (stamps.get(i) == 0) {
                Thread.sleep(10);
            }
            lateness[i] = stamps.get(i) - (startNanos + delays[i]);
        }
        sample.put("cpu", (double) (cpuNanos() - startCpu));
        sample.put("switches", switches() - switchesBefore);
        putDistribution(lateness);
    }

    void ticks(int tasks, int leadMillis, int spanMillis) throws InterruptedException {
        double before = liveHeap();
        long first = System.nanoTime() + MILLISECONDS.toNanos(leadMillis);
        LongAdder done = scheduleTicks(tasks, first);
        outlastedLead = System.nanoTime() >= first;

        sleepUntil(first - MILLISECONDS.toNanos(SETTLE_MILLIS));
        start();
        sleepUntil(first + MILLISECONDS.toNanos(spanMillis));
        long runs = done.sum();
        long wall = System.nanoTime() - first;
        putCost(runs, wall);
        sample.put("took_place", 100.0 * runs / ((double) tasks * wall / TICK_PERIOD));
        sample.put("growth", Math.max(0, liveHeap() - before));
    }

    /** {@code load} is given the time from which its tasks are to be due. */
    void urgent(LongConsumer load, int leadMillis, int spanMillis) throws InterruptedException {
        long span = MILLISECONDS.toNanos(spanMillis);
        long begin = System.nanoTime() + MILLISECONDS.toNanos(leadMillis);
        load.accept(begin + span / RUN_UP_ONE_IN);
        outlastedLead = System.nanoTime() >= begin;
        sleepUntil(begin);
        heartbeat(span);
    }

    /** A beat that has not come when patience runs out is late by the time waited for it. */
    void heartbeat(long span) throws InterruptedException {
        int beats = (int) (span / BEAT_PERIOD);
        AtomicLongArray stamps = new AtomicLongArray(beats);
        Task beat = new Task() {
            int next;

            public void fire() {
                if (next < beats) {
                    stamps.lazySet(next++, System.nanoTime());
                }
            }
        };
        start();
        long first = startNanos + BEAT_PERIOD;
        timer.repeat(beat, first, BEAT_PERIOD);
        sleepUntil(startNanos + span);
        while (stamps.get(beats - 1) == 0 && System.nanoTime() < startNanos + span + PATIENCE) {
            Thread.sleep(10);
        }

        int missing = 0;
        long[] lateness = new long[beats];
        for (int i = 0; i < beats; i++) {
            if (stamps.compareAndSet(i, 0, System.nanoTime())) {
                missing++;
            }
            lateness[i] = stamps.get(i) - (first + i * BEAT_PERIOD);
        }
        sample.put("cpu", (double) (cpuNanos() - startCpu));
        sample.put("missing", 100.0 * missing / beats);
        putDistribution(lateness);
    }

    void scheduleCrowd(int timers, long due) {
        Task check = () -> alarmIfBefore(due);
        for (int i = 0; i < timers; i++) {
            timer.schedule(check, due - System.nanoTime());
        }
    }

    /** Returns the count of their runs. */
    LongAdder scheduleTicks(int tasks, long start) {
        LongAdder done = new LongAdder();
        Task count = done::increment;
        for (int i = 0; i < tasks; i++) {
            long first = start + TICK_PERIOD * i / tasks;
            timer.repeat(i % CHECK_ONE_IN == 0 ? checked(count, first) : count, first, TICK_PERIOD);
        }
        return done;
    }

    Task checked(Task tick, long first) {
        return new Task() {
            long deadline = first;

            public void fire() {
                alarmIfBefore(deadline);
                deadline += TICK_PERIOD;
                tick.fire();
            }
        };
    }

    void alarmIfBefore(long deadline) {
        if (System.nanoTime() < deadline) {
            alarm.fire();
        }
    }

    void execute(int tasks) throws InterruptedException {
        LongAdder done = new LongAdder();
        Task count = done::increment;
        start();
        for (int i = 0; i < tasks; i++) {
            timer.execute(count);
        }
        while (done.sum() < tasks) {
            Thread.sleep(1);
        }
        putCost(tasks, System.nanoTime() - startNanos);
    }

    Window[] windows(int count, int size) {
        Window[] windows = new Window[count];
        Arrays.setAll(windows, i -> new Window().growTo(size, () -> TIMEOUT));
        return windows;
    }

    /** Starts the clock and a racer on each thread at the same moment. */
    <T> List<T> race(int threads, IntFunction<Callable<T>> racers) throws Exception {
        CyclicBarrier ready = new CyclicBarrier(threads, this::start);
        List<FutureTask<T>> laps = new ArrayList<>();
        for (int thread = 0; thread < threads; thread++) {
            Callable<T> racer = racers.apply(thread);
            laps.add(new FutureTask<>(() -> {
                ready.await();
                return racer.call();
            }));
            new Thread(laps.get(thread)).start();
        }
        List<T> results = new ArrayList<>();
        for (FutureTask<T> lap : laps) {
            results.add(lap.get());
        }
        return results;
    }

    void start() {
        startCpu = cpuNanos();
        startNanos = System.nanoTime();
    }

    void putCost(long operations, long wallNanos) {
        sample.put("time", (double) wallNanos / operations);
        sample.put("cpu_per_operation", (double) (cpuNanos() - startCpu) / operations);
    }

    void putDistribution(long[] nanos) {
        Arrays.sort(nanos);
        for (String percentile : System.getProperty("percentiles").split(",")) {
            long tenThousandths = Math.round(Double.parseDouble(percentile) * 100);
            int rank = (int) Math.ceil(tenThousandths * nanos.length / 10_000.0);
            sample.put("p" + percentile, (double) nanos[rank - 1]);
        }
        early.add(Arrays.stream(nanos).filter(time -> time < 0).count());
    }

    static void sleepUntil(long time) throws InterruptedException {
        NANOSECONDS.sleep(time - System.nanoTime());
    }

    static long cpuNanos() {
        return ((OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }

    /** As the collection left it: current usage counts each thread's next allocation buffer whole. */
    static long liveHeap() {
        System.gc();
        return ManagementFactory.getMemoryPoolMXBeans().stream()
                .filter(pool -> pool.getType() == MemoryType.HEAP)
                .mapToLong(pool -> pool.getCollectionUsage().getUsed())
                .sum();
    }

    /** Context switches of the timer's threads. The JVM's own housekeeping is not its fault. */
    static double switches() throws IOException {
        double total = 0;
        for (File thread : new File("/proc/self/task").listFiles()) {
            List<String> status;
            try {
                status = Files.readAllLines(Path.of(thread.getPath(), "status"));
            } catch (IOException ended) {
                continue;
            }
            // A ForkJoinPool names its own threads, and Linux keeps only the start of a name.
            if (status.contains("Name:\t" + THREAD_NAME) || status.get(0).startsWith("Name:\tForkJoi")) {
                total += status.stream()
                        .filter(line -> line.contains("ctxt_switches"))
                        .mapToLong(line -> Long.parseLong(line.split("\t")[1]))
                        .sum();
            }
        }
        return total;
    }
}
