package viesti.peer;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** Starts a node or a client. Both take commands on standard input and end when it closes. */
public final class Main {
    private Main() {}

    public static void main(final String[] arguments) throws IOException {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        final Settings settings = Settings.fromProperties();
        final Queue<String> commands = new ConcurrentLinkedQueue<>();
        final Runnable part = arguments[0].equals("node")
            ? () -> new Node(settings, Integer.parseInt(arguments[1])).run(commands)
            : () -> new Load(new Link(settings)).serve(commands);
        // The harness finds the thread to pin by this name.
        new Thread(part, "bench-agent").start();

        final BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            commands.add(line);
        }
        Runtime.getRuntime().halt(0);
    }
}
