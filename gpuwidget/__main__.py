from gpuwidget.cli import main

main()
