package viesti.peer;

import io.aeron.Aeron;
import io.aeron.cluster.client.AeronCluster;
import io.aeron.cluster.client.EgressListener;
import io.aeron.cluster.codecs.EventCode;
import io.aeron.driver.MediaDriver;
import io.aeron.exceptions.TimeoutException;
import io.aeron.logbuffer.Header;
import java.nio.ByteBuffer;
import org.agrona.DirectBuffer;
import org.agrona.concurrent.AgentInvoker;
import org.agrona.concurrent.UnsafeBuffer;
import org.agrona.concurrent.YieldingIdleStrategy;

/** A cluster session that numbers its messages and checks their echoes. Its driver shares its thread. */
final class Link implements EgressListener {
    private final Settings settings;
    private final AgentInvoker driver;
    private final AgentInvoker conductor;
    private final Aeron aeron;
    private final UnsafeBuffer message = new UnsafeBuffer(ByteBuffer.allocateDirect(1 << 16));
    private AeronCluster cluster;
    private long sent;
    private long answered;
    private int size;

    Link(final Settings settings) {
        this.settings = settings;
        final MediaDriver mediaDriver = settings.launchDriver("driver-client");
        driver = mediaDriver.sharedAgentInvoker();
        aeron = settings.connect(mediaDriver);
        conductor = aeron.conductorAgentInvoker();
        cluster = connect();
    }

    private AeronCluster connect() {
        while (true) {
            try {
                return AeronCluster.connect(new AeronCluster.Context()
                    .aeron(aeron)
                    .agentInvoker(driver)
                    .idleStrategy(YieldingIdleStrategy.INSTANCE)
                    .egressListener(this)
                    .isIngressExclusive(true)
                    .ingressChannel(settings.sessionChannel())
                    .ingressEndpoints(settings.ingressEndpoints())
                    .egressChannel(settings.sessionChannel() + "|endpoint=" + settings.clientHost() + ":0"));
            } catch (final TimeoutException stillStarting) {
                // The harness bounds the wait.
                System.err.println(stillStarting.getMessage());
            }
        }
    }

    long sent() {
        return sent;
    }

    long answered() {
        return answered;
    }

    int leader() {
        return cluster.leaderMemberId();
    }

    boolean offer(final int size) {
        this.size = size;
        message.putLong(0, sent);
        if (cluster.offer(message, 0, size) < 0) {
            return false;
        }
        sent++;
        return true;
    }

    void flush() {
        driver.invoke();
    }

    void poll() {
        Settings.drain(driver);
        int fragments;
        do {
            fragments = cluster.pollEgress();
        } while (fragments > 0 && !cluster.isClosed());
        if (cluster.isClosed()) {
            // An election ends the sessions whose opening it cuts off.
            cluster = connect();
            sent = answered;
        }
    }

    /** Work that need not be on the path of a round trip. */
    void keepHouse() {
        conductor.invoke();
    }

    void keepAlive() {
        cluster.sendKeepAlive();
    }

    void idle() {
        settings.idle();
    }

    @Override
    public void onMessage(
        final long session, final long timestamp, final DirectBuffer buffer,
        final int offset, final int length, final Header header) {
        final long number = buffer.getLong(offset);
        if (number < answered) {
            return; // The echo of a message that was sent to two leaders.
        }
        if (number != answered || length != size || !hasBody(buffer, offset)) {
            throw new IllegalStateException("expected echo " + answered + ", got " + number);
        }
        answered++;
        sent = Math.max(sent, answered);
    }

    /** Whether all that follows an echo's number is as it was sent. */
    private boolean hasBody(final DirectBuffer echo, final int offset) {
        int at = Long.BYTES;
        for (; at + Long.BYTES <= size; at += Long.BYTES) {
            if (echo.getLong(offset + at) != message.getLong(at)) {
                return false;
            }
        }
        for (; at < size; at++) {
            if (echo.getByte(offset + at) != message.getByte(at)) {
                return false;
            }
        }
        return true;
    }

    @Override
    public void onNewLeader(final long session, final long term, final int leader, final String endpoints) {
        // Aeron leaves it to the application to send again what the old leader did not answer.
        sent = answered;
    }

    @Override
    public void onSessionEvent(
        final long correlation, final long session, final long term, final int leader,
        final EventCode code, final String detail) {
        System.err.println("session " + code + ": " + detail);
    }
}
