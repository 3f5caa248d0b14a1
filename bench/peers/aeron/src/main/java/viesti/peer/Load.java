package viesti.peer;

import java.util.Queue;
import java.util.StringJoiner;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.HistogramIterationValue;

/** The load generator: the same commands, loops and answers as the harness's own (src/parts/load.rs). */
final class Load {
    private static final int REPLIES_AFTER_CHANGE = 100;
    private static final int BATCH = 1024;
    /** In a flood, more messages in flight only lengthen the queues. */
    private static final int WINDOW = 1 << 14;

    private final Link link;
    private final Histogram histogram = new Histogram(1, 600_000_000_000L, 3);
    private final long[] sentNs = new long[WINDOW];
    private long houseKeptNs;

    Load(final Link link) {
        this.link = link;
    }

    void serve(final Queue<String> commands) {
        roundTrip(32);
        answer(1, 0);
        for (long turn = 0; ; turn++) {
            final String command = commands.poll();
            if (command != null) {
                run(command.split(" "));
            }
            if (turn % 1000 == 0) {
                link.keepAlive();
            }
            link.poll();
            now();
            LockSupport.parkNanos(1_000_000);
        }
    }

    private void run(final String[] words) {
        final int size = Integer.parseInt(words[1]);
        final long durationNs = Long.parseLong(words[2]);
        final long limit = Long.parseLong(words[3]);
        final long first = link.answered();
        final long startNs = now();
        switch (words[0]) {
            case "ping" -> ping(size, startNs + durationNs, first + limit);
            case "rate" -> rate(size, durationNs, limit, Long.parseLong(words[4]));
            case "flood" -> flood(size, startNs + durationNs, first + limit);
            case "watch" -> watch(size);
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
        answer(link.answered() - first, now() - startNs);
    }

    private long now() {
        final long nowNs = System.nanoTime();
        if (nowNs - houseKeptNs > 1_000_000) {
            houseKeptNs = nowNs;
            link.keepHouse();
        }
        return nowNs;
    }

    private void roundTrip(final int size) {
        final long number = link.answered();
        while (link.answered() == number) {
            if (link.sent() == number) {
                link.offer(size);
                link.flush();
            }
            link.idle();
            link.poll();
            if (link.answered() == number) {
                now();
            }
        }
    }

    private void ping(final int size, final long endNs, final long last) {
        for (long beforeNs = now(); beforeNs < endNs && link.answered() < last; beforeNs = now()) {
            final long sendNs = System.nanoTime();
            roundTrip(size);
            histogram.recordValue(System.nanoTime() - sendNs);
        }
    }

    private void watch(final int size) {
        final int leader = link.leader();
        System.out.println("{}");
        long longestNs = 0;
        long lastNs = now();
        for (int after = 0; after < REPLIES_AFTER_CHANGE; after += link.leader() == leader ? 0 : 1) {
            roundTrip(size);
            final long nowNs = now();
            longestNs = Math.max(longestNs, nowNs - lastNs);
            lastNs = nowNs;
        }
        histogram.recordValue(longestNs);
    }

    private void rate(final int size, final long durationNs, final long limit, final long perSecond) {
        final double intervalNs = 1e9 / perSecond;
        final long first = link.answered();
        long count = Math.min(limit, (long) Math.ceil(durationNs / intervalNs));
        final long startNs = now();
        long nowNs = 0;
        for (long recorded = 0; recorded < count; ) {
            if (nowNs > 2 * durationNs) {
                // Overload: what was never sent has waited at least this long.
                for (long unsent = link.sent() - first; unsent < count; unsent++) {
                    histogram.recordValue(nowNs - (long) (unsent * intervalNs));
                }
                count = link.sent() - first;
            }
            offerUpTo(size, first + Math.min(count, (long) (nowNs / intervalNs) + 1));
            link.idle();
            link.poll();
            nowNs = now() - startNs;
            for (; recorded < link.answered() - first; recorded++) {
                histogram.recordValue(Math.max(0, nowNs - (long) (recorded * intervalNs)));
            }
        }
    }

    private void flood(final int size, final long endNs, final long limit) {
        long last = limit;
        long nowNs = now();
        for (long recorded = link.answered(); recorded < last; ) {
            final long before = link.sent();
            offerUpTo(size, Math.min(last, recorded + WINDOW));
            for (long number = before; number < link.sent(); number++) {
                sentNs[(int) (number % WINDOW)] = nowNs;
            }
            link.idle();
            link.poll();
            nowNs = now();
            for (; recorded < link.answered(); recorded++) {
                histogram.recordValue(nowNs - sentNs[(int) (recorded % WINDOW)]);
            }
            if (nowNs > endNs) {
                last = link.sent();
            }
        }
    }

    private void offerUpTo(final int size, final long end) {
        int offered = 0;
        while (offered < BATCH && link.sent() < end && link.offer(size)) {
            offered++;
        }
        if (offered > 0) {
            link.flush();
        }
    }

    private void answer(final long messages, final long elapsedNs) {
        final StringJoiner counts = new StringJoiner(",", "[", "]");
        for (final HistogramIterationValue value : histogram.recordedValues()) {
            counts.add("[" + value.getValueIteratedTo() + "," + value.getCountAtValueIteratedTo() + "]");
        }
        histogram.reset();
        System.out.println("{\"leader\":" + link.leader() + ",\"messages\":" + messages
            + ",\"elapsed_ns\":" + elapsedNs + ",\"counts\":" + counts + "}");
    }
}
