// .NET calls this before Renode's Main when DOTNET_STARTUP_HOOKS names the compiled bridge. It never returns, so
// Renode does not start its monitor and Python engine, which take as long as all the rest of its start.
using System;

using Antmicro.Renode.Core;
using Antmicro.Renode.Utilities;
using Antmicro.Renode.Wattloop;

internal class StartupHook
{
    public static void Initialize()
    {
        JitProfile.Start();
        var emulation = EmulationManager.Instance.CurrentEmulation;
        TypeManager.Instance.ScanFile(typeof(StartupHook).Assembly.Location); // for the peripherals
        var pipes = Environment.GetEnvironmentVariable("WATTLOOP_PIPES").Split(' ');
        Bridge.Serve(emulation, int.Parse(pipes[0]), int.Parse(pipes[1]));
    }
}
