from rubyperf_analysis.cli import main

main()
